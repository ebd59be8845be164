/*
 * The sleep and wake-up of src/mount/fuse/workers.c. Any request may stall for good, and those
 * after it must still find a reader. A halt must end once no request is being served.
 */
#include "fault.pml"

#define SPARE_IS_NOT_CALLED 1
#define TIMED_SPARE_IS_LOOKED_FOR_FIRST 2
#define QUIET_IS_NO_REASON_TO_READ 3
#define TIMED_FLAG_STAYS 4
#define LEAVER_STAYS_COUNTED 5
#define LAST_BUSY_WAKES_NOBODY 6
#define HALT_IS_LOOKED_FOR_FIRST 7

#define WORKERS 3
#define REQUESTS 3

byte queued = REQUESTS, requests, reading, busy, spare, threads, unborn, stalled;
byte sleepers;   /* a bit for each thread that waits for a call */
bool has_timed_spare, halted, has_halt_ended, halter_sleeps;
bool may_halt, may_stall;

inline stop_being_busy() {
    atomic { busy--; flag = busy == 0 };
    if
    :: flag && halted && fault != LAST_BUSY_WAKES_NOBODY ->
        atomic { !locked -> halter_sleeps = false }
    :: else
    fi
}

/* With the lock. The guess that callers overlap is left out, since nothing may depend on it. */
inline stand_by() {
    seen = requests - 1;
    do
    :: atomic { flag = seen == requests; seen = requests };
        if
        :: reading == 0 && (busy == 0 || (flag && fault != QUIET_IS_NO_REASON_TO_READ)) ->
            atomic { spare--; reading++; seen = 0; unlock() }; break
        :: else
        fi;
        if
        :: !has_timed_spare && !flag ->
            has_timed_spare = true;
            atomic { sleepers = sleepers | OWN; unlock() };
            atomic { lock(); sleepers = sleepers & ~OWN }; /* called, or timed out */
            has_timed_spare = fault == TIMED_FLAG_STAYS
        :: else ->
            if
            :: atomic { sleepers = sleepers | OWN; unlock() };
end_spare:      atomic { !(sleepers & OWN) && !locked -> locked = true }
            :: atomic { /* it has lingered; however few spares there are */
                spare = spare - (fault != LEAVER_STAYS_COUNTED); threads--; seen = 0; unlock() };
                goto end_unborn
            fi
        fi
    od
}

inline call_spare() {
    lock();
    atomic {
        if
        :: spare && fault != SPARE_IS_NOT_CALLED ->
            if
            :: sleepers & 1 -> sleepers = sleepers & ~1
            :: sleepers & 2 -> sleepers = sleepers & ~2
            :: sleepers & 4 -> sleepers = sleepers & ~4
            :: else
            fi
        :: !spare && !reading && threads < WORKERS -> spare++; threads++; unborn++
        :: else
        fi;
        unlock()
    }
}

proctype worker(byte OWN)
{
    byte seen;
    bool flag;

end_unborn:
    atomic { unborn -> unborn-- };
    lock();
idle:
    stand_by();
end_read:
    atomic { queued -> queued--; flag = halted };
    busy++;
    if
    :: (fault == HALT_IS_LOOKED_FOR_FIRST -> flag : halted) -> stop_being_busy(); goto end_read
    :: else
    fi;
    atomic { requests++; flag = has_timed_spare };
    atomic { reading--; seen = reading };
    if
    :: seen == 0 && !(fault == TIMED_SPARE_IS_LOOKED_FOR_FIRST -> flag : has_timed_spare) ->
        call_spare()
    :: else
    fi;
    atomic { assert(!has_halt_ended); seen = 0; flag = false };
    if
    :: atomic { may_stall && stalled < WORKERS - 1 -> stalled++ };
end_stalled: false
    :: skip
    fi;
    stop_being_busy();
    if
    :: reading++; goto end_read
    :: reading -> lock(); spare++; goto idle
    fi
}

init
{
    atomic {
        choose_fault();
        if
        :: may_halt = true
        :: may_stall = true
        fi;
        spare = 1; threads = 1; unborn = 1;
        run worker(1); run worker(2); run worker(4)
    };
    if
    :: may_halt ->
        lock();
        halted = true;
        do
        :: busy -> atomic { halter_sleeps = true; unlock() }; !halter_sleeps; lock()
        :: else -> break
        od;
        atomic { has_halt_ended = true; unlock() }
    :: else -> timeout -> assert(queued == 0)
    fi
}
