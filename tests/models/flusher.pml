/*
 * The flusher's sleep and wake-up. Names are those of src/file/writeback and write/dirty.c. There
 * are two files of one page each on one device, which never blocks a sweep.
 *
 * The alarm is a timerfd: it rings once, a read takes the ring, and setting it forgets a ring.
 */
#include "fault.pml"

#define ENLIST_DOES_NOT_REARM 1
#define DELIST_DOES_NOT_REARM 2
#define RETRY_DOES_NOT_REARM 3
#define ALARM_MOVES_WHILE_AWAKE 4
#define FLUSHER_DOES_NOT_REARM 5
#define ALARM_MOVES_AFTER_THE_STOP 6
#define RECONFIGURE_DOES_NOT_REARM 7
#define RECOVERED_FILE_IS_NOT_LISTED 8

#define NEVER 255
#define CALLS 4
#define FAILURES 1
#define BACKOFF 1

typedef writes {
    bool dirty, writing, failed, sweeping;
    byte dirtied, retry /* NEVER unless it is in dirty_files, or in retrying */
};

writes file[2];
byte clock = 1, age = 2;
byte alarm_ns = NEVER;
bool flusher_awake, stopping;

byte timer = NEVER; /* the kernel's side of the alarm */
bool has_rung;

byte failures;
bool is_waking, is_working; /* the flusher has taken a ring; it also has the lock */
bool was_overtaken;         /* its task changed between those two moments */

#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define DUE(f) (file[f].dirtied == NEVER -> NEVER : file[f].dirtied + age)
#define NEXT MIN(MIN(DUE(0), DUE(1)), MIN(file[0].retry, file[1].retry))

inline alarm_set(deadline)
{
    assert(!is_working); /* no wake-up for a flusher that is at work */
    timer = deadline;
    has_rung = false;
    was_overtaken = is_waking
}

inline rearm_unless(is_planted)
{
    if
    :: NEXT == alarm_ns || (is_planted) || (flusher_awake && fault != ALARM_MOVES_WHILE_AWAKE) ||
       (stopping && fault != ALARM_MOVES_AFTER_THE_STOP)
    :: else -> alarm_ns = NEXT; alarm_set(alarm_ns)
    fi
}

/* The end of dirty.c's update. */
inline update_lists(f, has_new_work)
{
    if
    :: (file[f].failed || !file[f].dirty) && file[f].dirtied != NEVER ->
        file[f].dirtied = NEVER;
        rearm_unless(fault == DELIST_DOES_NOT_REARM)
    :: !file[f].failed && file[f].retry != NEVER ->
        file[f].retry = NEVER;
        rearm_unless(fault == DELIST_DOES_NOT_REARM)
    :: else
    fi;
    if
    :: has_new_work && file[f].failed && file[f].retry == NEVER ->
        file[f].retry = clock + BACKOFF;
        rearm_unless(fault == RETRY_DOES_NOT_REARM)
    :: has_new_work && !file[f].failed && file[f].dirty && file[f].dirtied == NEVER ->
        file[f].dirtied = clock;
        rearm_unless(fault == ENLIST_DOES_NOT_REARM)
    :: else
    fi
}

/* A sweep waits for a write of its page that is in flight. */
inline pump(f)
{
    if
    :: file[f].sweeping && !stopping && !(file[f].dirty && file[f].writing) ->
        file[f].sweeping = false;
        file[f].writing = file[f].writing || file[f].dirty;
        file[f].dirty = false;
        update_lists(f, false)
    :: else
    fi
}

inline sweep_file(f)
{
    file[f].sweeping = true;
    file[f].dirtied = NEVER;
    rearm_unless(false)
}

/* Holds whenever the lock is free: every dirty page has a task, and the first task an alarm. */
#define IS_COVERED(f) \
    (!file[f].dirty || file[f].sweeping || file[f].dirtied != NEVER || file[f].retry != NEVER)
#define ALARM_IS_RIGHT (is_waking || (has_rung -> NEXT <= clock : timer == NEXT))

inline check_and_unlock()
{
    assert(stopping || (IS_COVERED(0) && IS_COVERED(1) && ALARM_IS_RIGHT));
    unlock()
}

inline start_if_due(f)
{
    if
    :: file[f].retry <= clock -> file[f].retry = clock + BACKOFF; sweep_file(f)
    :: DUE(f) <= clock -> sweep_file(f)
    :: else
    fi;
    pump(f)
}

proctype flusher()
{
    do
    :: atomic { has_rung -> has_rung = false; is_waking = true };
        lock();
        if
        :: stopping -> break
        :: else
        fi;
        d_step {
            assert(NEXT <= clock || was_overtaken); /* no other wake-up is idle */
            is_waking = false;
            was_overtaken = false;
            is_working = true;
            flusher_awake = true;
            start_if_due(0);
            start_if_due(1)
        };
        d_step {
            is_working = false;
            flusher_awake = false;
            alarm_ns = 0;
            rearm_unless(fault == FLUSHER_DOES_NOT_REARM);
            check_and_unlock()
        }
    od;
    unlock()
}

/* Time passes only while something waits for it, and not for ever beside a write in flight. */
proctype kernel()
{
end:
    do
    :: d_step { timer <= clock -> timer = NEVER; has_rung = true }
    :: d_step {
            timer != NEVER && timer > clock && (clock < 7 || !(file[0].writing || file[1].writing))
            -> clock++
        }
    od
}

inline finish(f, succeeded)
{
    file[f].writing = false;
    failures = failures + !succeeded;
    has_news = (succeeded -> file[f].failed && fault != RECOVERED_FILE_IS_NOT_LISTED
                          : !file[f].failed);
    file[f].failed = !succeeded;
    file[f].dirty = file[f].dirty || !succeeded;
    file[f].sweeping = file[f].sweeping && succeeded;
    update_lists(f, has_news);
    has_news = false;
    pump(f);
    check_and_unlock()
}

proctype device(bit own)
{
    bool has_news;
end:
    do
    :: d_step { !locked && file[own].writing -> finish(own, true) }
    :: d_step { !locked && file[own].writing && failures < FAILURES -> finish(own, false) }
    od
}

inline dirty_mark(f)
{
    calls++;
    file[f].dirty = true;
    update_lists(f, true);
    check_and_unlock()
}

/* An fsync has a sweep of its own, and a throttled writer starts the file's. */
inline write_now(f, delists)
{
    calls++;
    if
    :: delists -> sweep_file(f)
    :: else -> file[f].sweeping = true
    fi;
    pump(f);
    check_and_unlock()
}

inline reconfigure()
{
    calls++;
    age = 3 - age;
    rearm_unless(fault == RECONFIGURE_DOES_NOT_REARM);
    check_and_unlock()
}

#define MAY_CALL (!locked && calls < CALLS)
#define IS_CLEAN(f) (!file[f].dirty && !file[f].writing)

init {
    byte calls;

    choose_fault();
    atomic {
        file[0].dirtied = NEVER; file[0].retry = NEVER;
        file[1].dirtied = NEVER; file[1].retry = NEVER;
        run kernel(); run device(0); run device(1); run flusher()
    };
    do
    :: d_step { MAY_CALL && !file[0].dirty -> dirty_mark(0) }
    :: d_step { MAY_CALL && !file[1].dirty -> dirty_mark(1) }
    :: d_step { MAY_CALL && file[0].dirty -> write_now(0, false) }
    :: d_step { MAY_CALL && file[0].dirty -> write_now(0, true) }
    :: d_step { MAY_CALL -> reconfigure() }
    :: break
    od;
    if
    :: timeout -> assert(IS_CLEAN(0) && IS_CLEAN(1) && timer == NEVER) /* left alone, it ends idle */
    :: skip
    fi;
    d_step { !locked -> stopping = true; alarm_set(0) };
    _nr_pr == 4 /* the join */
}
