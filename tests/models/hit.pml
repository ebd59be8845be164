/*
 * A hit and a borrow, which take no lock, against all that can happen to a frame: eviction, reuse,
 * a move, a write, a drop, and the return of its memory. Names are those of src/cache/page.h and
 * src/file/{read/read,pages,write/write}.c.
 *
 * Each step is one access to shared memory, in program order: fences are not modelled. The index
 * is a lookup that may return any frame, which is all that index.h promises without the lock.
 */
#include "fault.pml"

#define CLOSE_KEEPS_VERSION 1
#define HIT_SKIPS_SECOND_LOOK 2
#define HIT_TRUSTS_THE_INDEX 3
#define HIT_READS_OWNER_BEFORE_STATE 4
#define HOLD_IGNORES_VERSION 5
#define WRITER_IGNORES_HOLDS 6
#define CLAIM_FLAGS_TOO_LATE 7
#define LAST_HOLD_SKIPS_THE_LOCK 8
#define SUCCESSOR_LEAVES_OLD_OPEN 9
#define PUBLISHED_BEFORE_THE_COPY 10

#define FRAMES 2
#define NONE 255
#define WANTED 1 /* the file and number that the readers ask for */
#define OTHER 2
#define CHANGES 3

/* A word of a page says whose it is, and which write it is from. */
#define WORD(key, write) ((key) * 16 + (write))

typedef frame {
    byte version, holds; /* these two and the flags are the state word */
    bool readable, busy, unwritten, slow_release; /* busy: READING or CHANGING */
    byte key;
    byte word[2];
    bool is_free, is_parked
};

frame page[FRAMES];
byte last_version;
byte writes_done, on_disk;

#define UNEVICTABLE(f) (page[f].holds || page[f].unwritten)
#define FIND(k) (page[0].key == k -> 0 : (page[1].key == k -> 1 : NONE))

/* ---- Under the lock ---- */

inline try_close(f, unless_true, closed)
{
    d_step {
        closed = !(unless_true);
        if
        :: closed ->
            page[f].readable = false;
            last_version++;
            page[f].version = (fault == CLOSE_KEEPS_VERSION -> page[f].version : last_version)
        :: else
        fi
    }
}

inline reset_page(f, is_unwritten, is_slow)
{
    d_step {
        assert(page[f].holds == 0);
        last_version++;
        page[f].version = last_version;
        page[f].holds = 1;
        page[f].readable = false;
        page[f].busy = true;
        page[f].unwritten = is_unwritten;
        page[f].slow_release = is_slow;
        page[f].is_free = false
    }
}

inline reconsider(f)
{
    if
    :: page[f].slow_release && !UNEVICTABLE(f) ->
        d_step {
            page[f].slow_release = false;
            page[f].is_parked = false;
            assert(!page[f].is_free);
            page[f].is_free = page[f].key == 0
        }
    :: else
    fi
}

inline release(f)
{
    d_step { assert(page[f].holds); page[f].holds-- };
    reconsider(f)
}

inline publish(f)
{
    page[f].readable = page[f].key != 0;
    page[f].busy = false;
    release(f)
}

inline make_orphan(f)
{
    d_step { page[f].key = 0; page[f].is_parked = false; page[f].unwritten = false };
    page[f].slow_release = true;
    reconsider(f)
}

/* claim_frame, and what the policy does with its answer. */
inline try_evict(f)
{
    page[f].slow_release = page[f].slow_release || fault != CLAIM_FLAGS_TOO_LATE;
    try_close(f, UNEVICTABLE(f), ok);
    if
    :: ok -> make_orphan(f)
    :: else -> d_step { page[f].slow_release = true; page[f].is_parked = true }
    fi
}

inline succeed(old, new)
{
    try_close(old, fault == SUCCESSOR_LEAVES_OLD_OPEN, ok);
    reset_page(new, page[old].unwritten, page[old].slow_release);
    page[new].word[0] = page[old].word[0];
    page[new].word[1] = page[old].word[1];
    d_step { page[new].is_parked = page[old].is_parked; page[new].key = page[old].key };
    make_orphan(old)
}

/* ---- Those who take the lock ---- */

inline copy_in(f, value)
{
    unlock();
    page[f].word[0] = value;
    page[f].word[1] = value;
    lock()
}

inline load(f, k)
{
    reset_page(f, false, false);
    page[f].key = k;
    copy_in(f, WORD(k, on_disk));
    publish(f)
}

inline write_page(f)
{
    try_close(f, page[f].holds && fault != WRITER_IGNORES_HOLDS, ok);
    if
    :: ok -> d_step { page[f].busy = true; page[f].holds++ }
    :: !ok && page[1 - f].is_free ->
        page[f].holds++;
        succeed(f, 1 - f);
        release(f);
        f = 1 - f;
        ok = true
    :: else
    fi;
    if
    :: ok ->
        d_step {
            page[f].unwritten = true;
            page[f].readable = fault == PUBLISHED_BEFORE_THE_COPY
        };
        copy_in(f, WORD(WANTED, writes_done + 1));
        publish(f);
        writes_done++
    :: else
    fi
}

proctype changer()
{
    byte left = CHANGES, at;
    bool ok;

    do
    :: atomic { left && !locked -> locked = true; left--; if :: at = 0 :: at = 1 fi };
        if
        :: page[at].key && !page[at].is_parked -> try_evict(at)
        :: page[at].is_free && FIND(WANTED) == NONE -> load(at, WANTED)
        :: page[at].is_free && FIND(OTHER) == NONE -> load(at, OTHER)
        :: page[at].key == WANTED -> write_page(at)
        :: page[at].unwritten -> /* written back */
            d_step { on_disk = writes_done; page[at].unwritten = false };
            reconsider(at)
        :: page[at].key && !page[at].unwritten -> /* pages_drop */
            try_close(at, false, ok);
            make_orphan(at)
        :: page[at].key && page[1 - at].is_free -> /* pages_move */
            try_close(at, page[at].holds, ok);
            if
            :: ok -> succeed(at, 1 - at); publish(1 - at)
            :: else
            fi
        :: page[at].is_free -> /* arena_trim */
            d_step { page[at].word[0] = 0; page[at].word[1] = 0 };
            d_step { page[at].version = 0; page[at].readable = false }
        :: else
        fi;
        d_step { at = 0; ok = false; unlock() }
    :: left == 0 -> break
    od
}

/* ---- Those who do not ---- */

/* index_walk and hit_state. */
inline find_hit()
{
    atomic { oldest = writes_done; if :: at = 0 :: at = 1 fi };
    is_hit = fault != HIT_READS_OWNER_BEFORE_STATE || page[at].key == WANTED;
    d_step { is_hit = is_hit && page[at].readable; version = (is_hit -> page[at].version : 0) };
    is_hit = is_hit && (page[at].key == WANTED || fault == HIT_TRUSTS_THE_INDEX ||
                        fault == HIT_READS_OWNER_BEFORE_STATE)
}

/* Whole, the right page's, and no older than the last write that had ended before the call. */
#define IS_SOUND(a, b) (a == b && a / 16 == WANTED && a % 16 >= oldest)

proctype copier()
{
    byte at, version, oldest, first, second;
    bool is_hit;

    find_hit();
    if
    :: is_hit ->
        first = page[at].word[0];
        second = page[at].word[1];
        assert(IS_SOUND(first, second) ||
               (page[at].version != version && fault != HIT_SKIPS_SECOND_LOOK))
    :: else
    fi
}

proctype borrower()
{
    byte at, version, oldest, first;
    bool is_hit;

    find_hit();
    if
    :: atomic { /* page_try_hold */
            is_hit && (page[at].version == version || fault == HOLD_IGNORES_VERSION) ->
            page[at].holds++;
            first = page[at].word[0];
            assert(IS_SOUND(first, page[at].word[1]));
            version = 0;
            oldest = 0
        };
        atomic { /* page_try_release */
            assert(page[at].word[0] == first && page[at].word[1] == first && !page[at].is_free);
            is_hit = page[at].holds > (page[at].slow_release && fault != LAST_HOLD_SKIPS_THE_LOCK);
            page[at].holds = page[at].holds - is_hit;
            first = 0
        };
        if
        :: !is_hit -> lock(); release(at); unlock()
        :: else
        fi
    :: else
    fi
}

/* No frame is lost, and no page stays parked without a reason. */
#define IS_AT_REST(f) \
    (page[f].holds == 0 && page[f].is_free == (page[f].key == 0) && \
     (!page[f].is_parked || page[f].unwritten))

init {
    choose_fault();
    atomic {
        last_version = 1;
        page[0].version = 1;
        page[0].readable = true;
        page[0].key = WANTED;
        page[0].word[0] = WORD(WANTED, 0);
        page[0].word[1] = WORD(WANTED, 0);
        page[1].is_free = true;
        run changer();
        if
        :: run copier()
        :: run borrower(); run borrower()
        fi
    };
    _nr_pr == 1;
    assert(IS_AT_REST(0) && IS_AT_REST(1))
}
