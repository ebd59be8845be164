#pragma once

/* Keeps the table of mappings true when a program makes one of these calls through syscall(2). */
void before_memory_call(long number, const long arguments[6]);
