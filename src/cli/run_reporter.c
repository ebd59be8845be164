/*
 * A process beside the program prints the report, since the program may close its output. It is not
 * the governor, which would keep a pipe from ending for as long as it is stopped.
 */
#include <poll.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/run.h"
#include "cli/sample.h"

static void print_line(void *unused, const char *const *words)
{
    log_line(LOG_NOTICE, "%s", words[0] ?: "");
}

static int print_plain_answer(struct client *client)
{
    static struct sample sample;
    int error = sample_take(client, &sample);

    if (error || sampled(&sample, RECENT_MEMORY_BYTES) + sampled(&sample, RECENT_SOURCE_BYTES) == 0)
        return error;
    struct answer answer = plain_answer(&sample);
    for (size_t i = 0; i < answer.count; i++)
        log_line(LOG_NOTICE, "%s", answer.lines[i]);
    return 0;
}

static int print_report(const struct membership *own, struct client *client)
{
    const struct report_request *report = &own->report;
    bool wants_stats = own->member->wants_stats;
    uint64_t device_bytes =
        wants_stats ? excess(process_device_bytes(own->program), own->earlier_device_bytes) : 0;
    int error = wants_stats && report->has_data ? print_plain_answer(client) : 0;

    return error
               ?: ASK(client, print_line, NULL, "report", DECIMAL(report->member),
                      DECIMAL(report->has_data), DECIMAL(report->is_warned), DECIMAL(device_bytes));
}

void await_program(const struct membership *membership)
{
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){membership->program_fd, POLLIN}, 1, -1));
}

static void *notice_sudden_end(void *membership)
{
    const struct membership *own = membership;

    await_program(own);
    sem_post(&own->member->ending);
    return NULL;
}

void run_reporter(const struct membership *own)
{
    static struct client client;

    if (start_job_thread("vmio-reporter", notice_sudden_end, (void *)own) == 0) {
        int error = client_open_job(&client, own->name, true);
        TEMP_FAILURE_RETRY(sem_wait(&own->member->ending));
        if (!own->member->is_quiet && (error || print_report(own, &client)))
            log_line(LOG_NOTICE,
                     "the governor was killed or stopped, so the program went on without vmio");
    }
    sem_post(&own->member->reported);
    await_program(own);
}
