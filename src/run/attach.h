/* This process's part in the job. */
#pragma once

#include "run/channel.h"
#include "run/hook.h"

#define RUSAGE_BLOCK_BYTES 512

/* NULL outside a job, and once the process has left it. */
extern struct channel *_Atomic job_channel;

/* False in a child that we did not hear of, as after vfork, which must leave our state alone. */
bool is_attached_process(void);

/* Whether the ring has room for any event. It has none once the governor is stopped or dead. */
bool governor_listens(void);

/* Each returns whether the governor will hear of it. */
bool post_name(uint64_t key, const char *path, size_t len, uint64_t inode);
bool post_use(uint64_t key, uint64_t offset, uint64_t len, unsigned flags);
bool post_unmapped(uint64_t key, uint32_t first_page, uint32_t end_page);

void post_obstacle(const char *path, enum obstacle obstacle);
void post_obstacle_of(uint64_t key, enum obstacle obstacle);
void count_mapping(void);
void count_device_reads(void);

/* Reports what is left to report. In the job's first process, it waits a little for --stats. */
void prepare_exit(void);

/* From now on, the process makes no system call that is not the program's. */
void leave_job(void);
