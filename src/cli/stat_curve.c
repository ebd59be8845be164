/* vmio stat --curve. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "policy/curve.h"
#include "util/units.h"

#define BAR_CELLS 50

static void print_point(void *context, const char *const *words)
{
    int *points = context;

    if (!words[2])
        return;
    double ratio = strtod(words[1], NULL) / strtod(words[2], NULL);
    if (*points == 0)
        printf(" budget   hits\n");
    printf("%7s %5.1f%% |", ROUGH_SIZE(strtoull(words[0], NULL, 10)), 100 * ratio);
    for (int cell = 0; cell < BAR_CELLS; cell++)
        putchar(cell + 0.5 < ratio * BAR_CELLS ? '#' : ' ');
    printf("|%s\n", (*points)++ == CURVE_POINTS / 2 ? " now" : "");
}

int print_curve(struct client *client)
{
    int points = 0;
    int error = ASK(client, print_point, &points, "curve");

    if (!error)
        printf("%s It sees only the reads that pass the kernel's copy.\n",
               points ? "\nEstimated from a sample of the recent reads."
                      : "Too little has been read for an estimate.");
    return error;
}
