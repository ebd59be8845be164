/* The governor's side of "vmio stat", "top" and "ctl", and of a job that joins it by name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/server.h"
#include "job/governor.h"
#include "util/error.h"

/* Returns false for what a job does not have. */
static bool value_of(const struct governor *governor, enum name_id id, uint64_t *value)
{
    const struct options *options = &governor->options;
    const struct {
        enum name_id id;
        uint64_t value;
    } values[] = {
        {OPTION_MEMORY, governor->budget_bytes},
        {OPTION_MEMORY_MIN, options_value(options, OPTION_MEMORY_MIN, machine_usable_bytes())},
        {OPTION_MEMORY_MAX, options_value(options, OPTION_MEMORY_MAX, machine_usable_bytes())},
        {OPTION_READAHEAD_MAX, options_value(options, OPTION_READAHEAD_MAX, 0)},
        {OPTION_CONFIG, 0},
        {MEMORY_BUDGET, governor->budget_bytes},
        {MEMORY_USED, governor->chunks.pages * PAGE_BYTES},
        {MEMORY_DATA, governor->chunks.pages * PAGE_BYTES},
        {MEMORY_PINNED, governor->chunks.pinned_pages * PAGE_BYTES},
        {READ_HIT_BYTES, governor->total.used_bytes - governor->total.missed_bytes},
        {READ_MISS_BYTES, governor->total.missed_bytes},
        {IO_READ_BYTES, governor_device_bytes(governor)},
        {RULES_ERRORS, governor->rule_errors},
        {RULES_BUSY, governor->survey.is_running},
        {VERSION_TEXT, 0},
    };

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        *value = values[i].value;
        if (values[i].id == id)
            return true;
    }
    struct curve_report estimate = governor_estimate(governor);
    return curve_counter(&estimate, id, value);
}

static int refuse_name(enum name_id id)
{
    return fail(-EINVAL, "a job has no %s", names[id].text);
}

/* Sends: the name, the value as text, and the value as a number if it is one. */
static int send_value(const struct connection *connection, enum name_id id)
{
    struct governor *governor = connection->governor;
    char text[PATH_MAX];
    uint64_t value;

    governor_lock(governor);
    int error = value_of(governor, id, &value)
                    ? value_format(&governor->options, id, value, text, sizeof text)
                    : refuse_name(id);
    governor_unlock(governor);
    return error
               ?: SEND(connection->socket, MORE_FOLLOWS, names[id].text, text,
                       names[id].unit <= UNIT_MS ? DECIMAL(value) : "");
}

static int get_all(struct connection *connection)
{
    for (int id = 0; id < NAME_COUNT; id++) {
        int error = send_value(connection, (enum name_id)id);
        if (error && error != -EINVAL)
            return error;
    }
    return 0;
}

static int get(struct connection *connection)
{
    int id = name_find(connection->request.words[1]);

    return id < 0 ? id : send_value(connection, (enum name_id)id);
}

/* With the lock. */
static int assign(struct governor *governor, const char *const *words)
{
    struct options options = governor->options;
    bool reloads_rules = false;
    uint64_t value;

    for (; *words; words += 2) {
        int id = name_find(words[0]);
        if (id < 0)
            return id;
        int error = value_of(governor, (enum name_id)id, &value)
                        ? options_assign(&options, (enum name_id)id, words[1])
                        : refuse_name((enum name_id)id);
        if (error)
            return error;
        reloads_rules |= id == OPTION_CONFIG;
    }
    return governor_configure(governor, &options, reloads_rules);
}

static int set(struct connection *connection)
{
    const char *const *words = connection->request.words + 1;

    governor_lock(connection->governor);
    int error = assign(connection->governor, words);
    survey_start(connection->governor);
    governor_unlock(connection->governor);
    for (; *words && !error; words += 2)
        error = send_value(connection, (enum name_id)name_find(*words));
    return error;
}

static int send_activity(struct connection *connection)
{
    struct governor *governor = connection->governor;
    char path[PATH_MAX];
    int error = 0;

    for (size_t i = 0; i < BUSY_FILES && !error; i++) {
        governor_lock(governor);
        struct busy_file busy = governor->busy[i];
        if (busy.bytes)
            catalog_path(&governor->catalog, busy.file, path);
        governor_unlock(governor);
        if (busy.bytes)
            error = SEND(connection->socket, MORE_FOLLOWS, "file", path, DECIMAL(busy.bytes));
    }
    return error;
}

static int send_curve(struct connection *connection)
{
    governor_lock(connection->governor);
    struct curve_report estimate = governor_estimate(connection->governor);
    governor_unlock(connection->governor);
    return server_send_curve(connection, &estimate);
}

static int send_nothing(struct connection *connection)
{
    return 0;
}

/* ---- Other jobs ---- */

/* Takes the newcomer's process id. Sends: the channel's path and token, and the new member's
 * number. */
static int join(struct connection *connection)
{
    struct governor *governor = connection->governor;
    char path[64];

    governor_lock(governor);
    int member =
        governor->is_ending
            ? fail(-ENOTCONN, "the job has ended")
            : governor_add_member(governor, (pid_t)strtol(connection->request.words[1], NULL, 10));
    governor_unlock(governor);
    if (member < 0)
        return member;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), governor->channel_fd);
    return SEND(connection->socket, MORE_FOLLOWS, path, DECIMAL(governor->token),
                DECIMAL((uint64_t)member));
}

static int add_tree(struct connection *connection)
{
    const char *const *words = connection->request.words;

    if (*words[2] != '/' || strlen(words[2]) >= PATH_MAX)
        return fail(-EINVAL, "that is no canonical path");
    governor_lock(connection->governor);
    int error = governor_add_tree(connection->governor, words[1], words[2]);
    survey_start(connection->governor);
    governor_unlock(connection->governor);
    return error;
}

static void send_line(void *connection, const char *line)
{
    SEND(((struct connection *)connection)->socket, MORE_FOLLOWS, line);
}

/* Takes the fields of a report_request. */
static int send_report(struct connection *connection)
{
    const char *const *words = connection->request.words;
    struct report_request request = {(uint8_t)strtoul(words[1], NULL, 10), *words[2] == '1',
                                     *words[3] == '1', strtoull(words[4], NULL, 10)};

    write_report(connection->governor, &request, send_line, connection);
    return 0;
}

static int dispatch(struct connection *connection)
{
    static const struct request_handler handlers[] = {
        {"get-all", 0, get_all},
        {"get", 1, get},
        {"set", PAIRS, set},
        {"activity", 0, send_activity},
        {"failures", 0, send_nothing},
        {"curve", 0, send_curve},
        {"join", 1, join},
        {"tree", 2, add_tree},
        {"report", 4, send_report},
    };

    governor_lock(connection->governor);
    governor_catch_up(connection->governor);
    governor_unlock(connection->governor);
    return server_dispatch(connection, handlers, COUNT_OF(handlers));
}

static int admit(struct connection *connection)
{
    if (!peer_is_trusted(connection->socket, geteuid()))
        return fail(-EPERM, "only the job's owner and root may control it");
    return 0;
}

int job_commands_start(struct governor *governor, int listener)
{
    static struct server server = {
        .start_thread = start_job_thread, .admit = admit, .dispatch = dispatch};

    server.daemon = governor;
    server.listener = listener;
    return server_start(&server);
}
