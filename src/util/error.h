/* The words behind vmio_last_error. Both calls return error, which is a negative errno. */
#pragma once

int fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* Adds ": " and the errno's own text. */
int fail_errno(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

const char *last_error(void);
