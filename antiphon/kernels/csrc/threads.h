// Spreads numbered tasks over threads.
#pragma once

#include <stdint.h>

typedef void (*Task)(const void *problem, int64_t index);

// Runs `task` for each index below `count`. A single task runs on the caller's thread.
void run_tasks(Task task, const void *problem, int64_t count);
