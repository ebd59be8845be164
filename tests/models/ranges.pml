/*
 * is_served in src/run/served.c takes no lock. An address that is served all along must be found,
 * while other parts of its mapping are released and what is left changes slots.
 */
#include "fault.pml"

#define NO_SECOND_SCAN 1
#define SPLIT_IS_COUNTED_TOO_EARLY 2
#define TRIMMED_BEFORE_THE_REST_HAS_A_SLOT 3

#define SLOTS 3
#define PAGES 5
#define ASKED 4 /* this page is never released */

byte start[SLOTS], end_of[SLOTS]; /* the end is 0 in a free slot */
byte splits;

proctype release_part()
{
    byte range = 1, rest, page;

    do
    :: start[range] < ASKED ->
        select(page : start[range] .. ASKED - 1);
        rest = (end_of[0] == 0 -> 0 : (end_of[1] == 0 -> 1 : 2));
        if
        :: end_of[rest] -> break
        :: else
        fi;
        splits = splits + (fault == SPLIT_IS_COUNTED_TOO_EARLY);
        end_of[range] = (fault == TRIMMED_BEFORE_THE_REST_HAS_A_SLOT -> page : end_of[range]);
        start[rest] = page + 1;
        end_of[rest] = PAGES;
        splits = splits + (fault != SPLIT_IS_COUNTED_TOO_EARLY);
        end_of[range] = (page > start[range] -> page : 0);
        range = rest
    :: break
    od
}

proctype is_served()
{
    byte splits_before, slot;
    bool found;

    do
    :: splits_before = splits;
        for (slot : 0 .. SLOTS - 1) {
            if
            :: ASKED < end_of[slot] -> found = found || start[slot] <= ASKED
            :: else
            fi
        };
        if
        :: found || splits == splits_before || fault == NO_SECOND_SCAN -> break
        :: else
        fi
    od;
    assert(found)
}

init {
    choose_fault();
    end_of[1] = PAGES;
    atomic { run release_part(); run is_served() }
}
