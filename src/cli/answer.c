/* Is it helping, and how much memory should it have? In plain words. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/sample.h"
#include "util/units.h"

#define SLIGHT_ONE_IN 20

__attribute__((format(printf, 2, 3))) static void say(struct answer *answer, const char *format,
                                                      ...)
{
    va_list arguments;

    assert(answer->count < COUNT_OF(answer->lines));
    va_start(arguments, format);
    vsnprintf(answer->lines[answer->count++], sizeof answer->lines[0], format, arguments);
    va_end(arguments);
}

static bool is_slight(uint64_t part, uint64_t whole)
{
    return part <= whole / SLIGHT_ONE_IN;
}

static bool hides_reads(const struct sample *sample, uint64_t all)
{
    return !is_slight(sampled(sample, RECENT_FRONT_BYTES), all);
}

static double percent(uint64_t part, uint64_t whole)
{
    return 100 * (double)part / (double)whole;
}

static void say_working_set(struct answer *answer, const struct sample *sample)
{
    uint64_t working_set = sampled(sample, RECENT_WORKING_SET);
    uint64_t budget = sampled(sample, MEMORY_BUDGET);

    if (working_set > budget)
        say(answer, "About %s would hold everything that was read; the budget is %s.",
            ROUGH_SIZE(working_set), ROUGH_SIZE(budget));
    else if (working_set)
        say(answer, "About %s holds everything that was read, so the budget of %s is enough.",
            ROUGH_SIZE(working_set), ROUGH_SIZE(budget));
}

static void say_verdict(struct answer *answer, const struct sample *sample, uint64_t cached,
                        uint64_t source)
{
    uint64_t all = cached + source;
    uint64_t lru = sampled(sample, RECENT_LRU_BYTES);
    bool is_hidden = hides_reads(sample, all);
    bool is_repeated = !is_slight(sampled(sample, RECENT_REPEATED_BYTES), all);

    if (is_repeated && is_slight(cached, all))
        say(answer, "vmio is not helping: too little of what is read again fits in the budget.");
    else if (is_repeated)
        say(answer,
            "An LRU cache of this size would have read about %s (an estimate); vmio read %s%s.",
            ROUGH_SIZE(lru), ROUGH_SIZE(source),
            is_slight(excess(lru, source), lru) ? ", so it does no better here" : "");
    else if (!is_hidden && is_slight(cached, all))
        say(answer, "vmio is not helping yet: nearly everything was read only once.");

    if (is_hidden && sample_is_on(sample, OPTION_FRONT))
        say(answer,
            "Reads that the kernel's copy serves are not counted; with front=off they would be.");
    else if (is_hidden)
        say(answer, "Reads that the kernel serves from mapped files are not counted.");
}

struct answer plain_answer(const struct sample *sample)
{
    struct answer answer = {0};
    bool is_recent = sample->values[RECENT_SOURCE_BYTES].is_known;
    uint64_t memory = sampled(sample, is_recent ? RECENT_MEMORY_BYTES : READ_HIT_BYTES);
    uint64_t source = sampled(sample, is_recent ? RECENT_SOURCE_BYTES : READ_MISS_BYTES);
    uint64_t tier = sampled(sample, RECENT_TIER_BYTES);
    uint64_t all = memory + tier + source;
    char of_tier[32] = "";
    const char *when = is_recent ? "lately" : "so far";

    if (all == 0) {
        say(&answer, "No read has reached vmio %s.",
            is_recent ? "lately, or since its budget changed" : when);
        return answer;
    }
    if (sampled(sample, OPTION_TIER_SIZE))
        snprintf(of_tier, sizeof of_tier, ", %.1f%% from the tier", percent(tier, all));
    say(&answer, "Of %s%s %s %s, %.1f%% came from memory%s and %.1f%% from the source.",
        ROUGH_SIZE(all), all < KIB ? " bytes" : "",
        hides_reads(sample, all) ? "that reached vmio" : "read", when, percent(memory, all),
        of_tier, percent(source, all));
    say_working_set(&answer, sample);
    if (sample->values[RECENT_LRU_BYTES].is_known)
        say_verdict(&answer, sample, memory + tier, source);
    return answer;
}
