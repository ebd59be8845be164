/* vmio stat --curve. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/sample.h"
#include "util/units.h"

#define BAR_CELLS 50

struct drawing {
    int points;
    double size, ratio;           /* of the last point */
    double tier_size, tier_ratio; /* between the points around it */
};

static void print_point(void *context, const char *const *words)
{
    struct drawing *drawing = context;
    const char *label = "";

    if (!words[2])
        return;
    double ratio = strtod(words[1], NULL) / strtod(words[2], NULL);
    double size = strtod(words[0], NULL);
    if (drawing->size < drawing->tier_size)
        drawing->tier_ratio = size <= drawing->tier_size
                                  ? ratio
                                  : drawing->ratio + (ratio - drawing->ratio) *
                                                         (drawing->tier_size - drawing->size) /
                                                         (size - drawing->size);
    drawing->size = size;
    drawing->ratio = ratio;
    if (drawing->points++ == 0)
        printf("\n budget   hits\n");
    printf("%7s %5.1f%% |", ROUGH_SIZE(strtoull(words[0], NULL, 10)), 100 * ratio);
    for (int cell = 0; cell < BAR_CELLS; cell++)
        putchar(cell + 0.5 < ratio * BAR_CELLS ? '#' : ' ');
    if (words[3] && strcmp(words[3], "now") == 0)
        label = " now";
    if (words[3] && strcmp(words[3], "all") == 0)
        label = " holds everything";
    printf("|%s\n", label);
}

int print_curve(struct client *client, uint64_t tier_bytes)
{
    struct drawing drawing = {.tier_size = (double)tier_bytes};
    int error = ASK(client, print_point, &drawing, "curve");

    if (!error && drawing.points && tier_bytes)
        printf("\nThe tier follows the same curve: its %s can serve about %.0f%%.\n",
               ROUGH_SIZE(tier_bytes), 100 * drawing.tier_ratio);
    if (!error)
        printf("\n%s\n",
               drawing.points
                   ? "Estimated from a sample of the recent reads, without first reads."
                   : "There is no curve, since vmio has seen too little being read again.");
    return error;
}
