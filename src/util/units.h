/* Sizes, durations and switches as people type them. The parsers return whether the text was one.
 */
#pragma once

#include "util/base.h"

#define PARTS_PER_WHOLE UINT64_C(1000000)
#define UNIT_TEXT_BYTES 32

/* Cuts blanks, and one pair of quotes, off both ends. */
char *trim(char *text);

/* "512m", "512 MiB", "1.5G"; units are powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes);

/* "12.5%", into millionths. */
bool parse_percentage(const char *text, uint64_t *parts);

/* "250ms", "2 min", "1h30m"; a bare number is seconds. */
bool parse_duration(const char *text, uint64_t *ms);

bool parse_switch(const char *text, uint64_t *on);

/* Exact, in the largest unit up to hours that allows it. */
const char *format_duration(uint64_t ms, char text[UNIT_TEXT_BYTES]);

/* Three digits or so, for people. */
const char *format_rough_size(uint64_t bytes, char text[UNIT_TEXT_BYTES]);
#define ROUGH_SIZE(bytes) format_rough_size(bytes, (char[UNIT_TEXT_BYTES]){0})
