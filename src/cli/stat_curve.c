/* vmio stat --curve. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/sample.h"
#include "util/units.h"

#define BAR_CELLS 50

static void print_point(void *context, const char *const *words)
{
    int *points = context;
    const char *label = "";

    if (!words[2])
        return;
    double ratio = strtod(words[1], NULL) / strtod(words[2], NULL);
    if ((*points)++ == 0)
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

int print_curve(struct client *client)
{
    int points = 0;
    int error = ASK(client, print_point, &points, "curve");

    if (!error)
        printf("\n%s\n",
               points ? "Estimated from a sample of the recent reads, without first reads."
                      : "There is no curve, since vmio has seen too little being read again.");
    return error;
}
