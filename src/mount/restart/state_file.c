#include "mount/restart/state_file.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/page_range.h"

#define LINE_BYTES (ESCAPED_BYTES + 64)

void state_write_line(FILE *out, const struct state_line *line)
{
    char encoded[ESCAPED_BYTES];

    if (line->kind == 'r') {
        fprintf(out, "r %" PRIu64 " %" PRIu64 "\n", line->number, line->count);
        return;
    }
    /* In a UTF-8 locale, libbsd garbles the characters that come before an invalid byte. */
    strvis(encoded, line->path, VIS_WHITE | VIS_OCTAL | VIS_NOLOCALE);
    fprintf(out, "%c %" PRIu64 " /%s\n", line->kind, line->number, encoded);
}

/* Returns what follows the number and the byte that must end it, or NULL. */
static char *parse_number(char *text, char ending, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && *end == ending && *number < END_OF_PAGES ? end + 1
                                                                                     : NULL;
}

/* The path is decoded into room, which is as large as a line. */
static bool parse_line(char *text, struct state_line *line, char room[LINE_BYTES])
{
    char *newline = strchr(text, '\n');

    *line = (struct state_line){text[0]};
    char *rest = newline && strchr("dfr", text[0]) && text[1] == ' '
                     ? parse_number(text + 2, ' ', &line->number)
                     : NULL;
    if (!rest)
        return false;
    if (line->kind == 'r')
        return parse_number(rest, '\n', &line->count) != NULL;
    *newline = '\0';
    line->path = room;
    int len = *rest == '/' ? strunvis(room, rest + 1) : -1;
    return len >= 0 && len < PATH_MAX && (size_t)len == strlen(room);
}

int state_read(FILE *in, int (*take)(void *context, const struct state_line *line), void *context)
{
    char text[LINE_BYTES];
    char path[LINE_BYTES];
    struct state_line line;
    int error = fgets(text, sizeof text, in) && strcmp(text, STATE_HEADER) == 0 ? 0 : -EBADMSG;

    while (!error && fgets(text, sizeof text, in)) {
        if (strcmp(text, STATE_TRAILER) == 0)
            return 0;
        error = parse_line(text, &line, path) ? take(context, &line) : -EBADMSG;
    }
    return error ?: -EBADMSG;
}
