/*
 * The governor of src/job, and a process of src/run with one mapped page. The page is evicted while
 * the program touches it, unmaps it, and puts other memory at its address. That memory must never
 * be emptied, and a page that the policy does not keep must not be left in the cache.
 */
#include "fault.pml"

#define DROPPED_IS_SET_AFTER_THE_DROP 1
#define LATENESS_IS_JUDGED_BEFORE_UNMAPPING 2
#define FORGOTTEN_AFTER_THE_CALL 3
#define UNMAPPED_WITHOUT_THE_LOCK 4
#define NO_LAST_DROP 5

bool is_cached = true, is_mapped = true, is_seen = true, is_kept = true;
bool is_in_table = true, is_file = true, has_stores, is_locked;
bool ordered, dropped;    /* the two cursors of the channel */
bool use_posted, unmapped_posted;
byte running = 2;

inline take_lock() { atomic { !is_locked -> is_locked = true } }

/* The kernel drops no page that is mapped. */
inline drop_unkept() { atomic { is_cached = is_cached && (is_kept || is_mapped) } }

inline scan() {
    atomic {
        use_posted = use_posted || (is_in_table && is_mapped && !is_seen);
        is_seen = is_seen || is_mapped
    }
}

inline take_events() {
    atomic { is_kept = is_kept || use_posted; use_posted = false };
    if
    :: unmapped_posted -> unmapped_posted = false; drop_unkept()
    :: else
    fi
}

proctype governor()
{
    atomic { is_kept = false; ordered = true };
    dropped = (fault != DROPPED_IS_SET_AFTER_THE_DROP);
    drop_unkept();
    dropped = true;
    running == 0;
    take_events();
    if
    :: !is_file && fault != NO_LAST_DROP -> drop_unkept() /* when the job has ended */
    :: else
    fi;
    assert(is_kept || !is_cached)
}

proctype scanner()
{
    bool is_ours, is_late;

    ordered;
    is_late = dropped;
    take_lock();
    is_ours = is_in_table;
    is_locked = (fault != UNMAPPED_WITHOUT_THE_LOCK);
    if
    :: is_ours -> atomic { assert(!has_stores); is_mapped = false; is_seen = false }
    :: else
    fi;
    is_locked = is_locked && fault == UNMAPPED_WITHOUT_THE_LOCK;
    is_late = (fault == LATENESS_IS_JUDGED_BEFORE_UNMAPPING -> is_late : dropped);
    unmapped_posted = is_ours && is_late;
    running == 1;
    scan();
    running--
}

proctype program()
{
    if
    :: atomic { is_cached = true; is_mapped = true }
    :: skip
    fi;
    if
    :: take_lock();
       scan();
       is_in_table = (fault == FORGOTTEN_AFTER_THE_CALL);
       is_locked = false;
       atomic { is_file = false; is_mapped = false };
       has_stores = true;
       is_in_table = false
    :: skip
    fi;
    running--
}

init {
    choose_fault();
    atomic { run governor(); run scanner(); run program() }
}
