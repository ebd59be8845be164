/* vmio top. */
#include <curses.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/sample.h"
#include "util/error.h"
#include "util/units.h"

#define MAX_ROWS 64
#define ROW_BYTES 1200
#define REFRESH_MS 1000
#define BUSIEST_SHOWN 6

struct rows {
    size_t count;
    struct row {
        uint64_t weight;
        char text[ROW_BYTES];
    } list[MAX_ROWS];
};

struct screen {
    struct sample samples[2];
    struct rows files, calls;
    bool lacks_names; /* we may see only the counters */
};

static void add_row(void *context, const char *const *words)
{
    struct screen *screen = context;
    bool is_file = strcmp(words[0], "file") == 0;
    struct rows *rows = is_file ? &screen->files : &screen->calls;
    char path[ESCAPED_BYTES];
    char program[ESCAPED_BYTES];

    if (rows->count == MAX_ROWS || !words[is_file ? 2 : 6])
        return;
    struct row *row = &rows->list[rows->count++];
    row->weight = strtoull(words[2], NULL, 10);
    escape(words[1], path);
    if (is_file)
        snprintf(row->text, sizeof row->text, "%8s  %s", ROUGH_SIZE(row->weight), path);
    else
        snprintf(row->text, sizeof row->text, "%6ss %8s %-15s %-8s %6s  %s", words[3], words[4],
                 escape(words[5], program), words[6], words[2], path);
}

static int heaviest_first(const void *a, const void *b)
{
    return (((const struct row *)a)->weight < ((const struct row *)b)->weight) -
           (((const struct row *)a)->weight > ((const struct row *)b)->weight);
}

static void draw_budget(const struct sample *now)
{
    uint64_t budget = max_u64(sampled(now, MEMORY_BUDGET), 1);
    uint64_t data = sampled(now, now->values[MEMORY_DATA].is_known ? MEMORY_DATA : MEMORY_USED);
    uint64_t pinned = min_u64(sampled(now, MEMORY_PINNED), data);
    uint64_t dirty = min_u64(sampled(now, MEMORY_DIRTY), data - pinned);
    const struct {
        const char *name;
        chtype sign;
        short colour;
        uint64_t bytes;
    } parts[] = {
        {"metadata", 'm', COLOR_CYAN, sampled(now, MEMORY_META)},
        {"data", '#', COLOR_GREEN, data - pinned - dirty},
        {"dirty", 'D', COLOR_RED, dirty},
        {"pinned", 'P', COLOR_YELLOW, pinned},
        {"free", '.', -1, excess(budget, sampled(now, MEMORY_USED))},
    };
    uint64_t all = 1;
    uint64_t drawn = 0;

    if (!now->values[MEMORY_USED].is_known)
        return;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        all += parts[i].bytes;
    move(3, 0);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        init_pair((short)(i + 1), parts[i].colour, -1);
        color_set((short)(i + 1), NULL);
        printw("%c %s %s   ", (int)parts[i].sign, parts[i].name, ROUGH_SIZE(parts[i].bytes));
    }
    for (size_t i = 0; i < COUNT_OF(parts); drawn += parts[i++].bytes) {
        int from = (int)(drawn * (uint64_t)COLS / all);
        mvhline(2, from, parts[i].sign | (chtype)COLOR_PAIR(i + 1), COLS - from);
    }
    color_set(0, NULL);
}

static void draw_rates(const struct sample *before, const struct sample *now)
{
    static const struct {
        const char *name;
        enum name_id bytes, requests;
    } directions[] = {{"reading", IO_READ_BYTES, IO_READS}, {"writing", IO_WRITE_BYTES, IO_WRITES}};
    double hit_percent = sample_hit_percent(before, now);

    mvprintw(5, 0, "hits     %6s/s", ROUGH_SIZE(sample_rate(before, now, READ_HIT_BYTES)));
    if (hit_percent >= 0)
        printw(", %.1f%% of the reads that reach vmio", hit_percent);
    for (int i = 0; i < 2 && now->values[directions[i].bytes].is_known; i++) {
        uint64_t bytes = sample_rate(before, now, directions[i].bytes);
        uint64_t requests = sample_rate(before, now, directions[i].requests);
        mvprintw(6 + i, 0, "%s  %6s/s", directions[i].name, ROUGH_SIZE(bytes));
        if (now->values[directions[i].requests].is_known)
            printw(" in %" PRIu64 " requests of %s", requests,
                   ROUGH_SIZE(bytes / max_u64(requests, 1)));
    }
    if (!now->values[MEMORY_DIRTY].is_known)
        return;
    mvprintw(8, 0, "unwritten %5s, for %.1f s of the device",
             ROUGH_SIZE(sampled(now, MEMORY_DIRTY)),
             (double)sampled(now, WRITEBACK_BACKLOG) / 1000);
    if (sampled(now, WRITEBACK_FAILED_FILES))
        printw("; %" PRIu64 " FILES HAVE FAILED: %s", sampled(now, WRITEBACK_FAILED_FILES),
               strerror((int)sampled(now, WRITEBACK_ERRNO)));
}

/* Returns the line after it. */
static int draw_answer(int line, const struct sample *now)
{
    struct answer answer = plain_answer(now);

    for (size_t i = 0; i < answer.count; i++) {
        mvaddstr(line, 0, answer.lines[i]);
        line = getcury(stdscr) + 1;
    }
    return line;
}

/* Returns the line after the table. */
static int draw_table(int line, const char *title, const struct rows *rows, size_t most)
{
    attron(A_REVERSE);
    mvprintw(line++, 0, "%-*.*s", COLS, COLS, title);
    attroff(A_REVERSE);
    for (size_t i = 0; i < min_u64(rows->count, most) && line < LINES; i++)
        mvinsstr(line++, 0, rows->list[i].text); /* cut at the edge, where printing would wrap */
    return line;
}

static void draw(const struct client *client, struct screen *screen, const struct sample *before,
                 const struct sample *now)
{
    char point[ESCAPED_BYTES];

    erase();
    mvprintw(0, 0, "vmio %s   budget %s   (q quits)", escape(client->mount.point, point),
             ROUGH_SIZE(sampled(now, MEMORY_BUDGET)));
    draw_budget(now);
    draw_rates(before, now);
    qsort(screen->files.list, screen->files.count, sizeof(struct row), heaviest_first);
    int line = draw_answer(10, now);
    if (!screen->lacks_names) {
        line = draw_table(line + 1, "  lately  busiest files", &screen->files, BUSIEST_SHOWN);
        draw_table(line + 1,
                   "    ago      pid program         call      times  latest calls that reached "
                   "the source",
                   &screen->calls, MAX_ROWS);
    }
    refresh();
}

static int watch(struct client *client)
{
    static struct screen screen;
    int error = sample_take(client, &screen.samples[1]);

    timeout(REFRESH_MS);
    for (unsigned frame = 0; !error; frame++) {
        screen.files.count = screen.calls.count = 0;
        error = sample_take(client, &screen.samples[frame % 2]);
        screen.lacks_names = !error && ASK(client, add_row, &screen, "activity");
        draw(client, &screen, &screen.samples[(frame + 1) % 2], &screen.samples[frame % 2]);
        if (!error && getch() == 'q')
            break;
    }
    return error;
}

int command_top(int argc, char **argv)
{
    struct client client;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, 1);
    int error = client_open_daemon(&client, argv[optind]);
    if (!error &&
        (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !newterm(NULL, stdout, stdin)))
        error = fail(-ENOTTY, "top needs a terminal; \"vmio stat %s 1\" prints lines instead",
                     argv[optind]);
    if (error)
        return exit_status(error);

    start_color();
    use_default_colors();
    cbreak();
    noecho();
    curs_set(0);
    error = watch(&client);
    endwin();
    return exit_status(error);
}
