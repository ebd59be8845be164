/* Settings that are allowed together, but cannot do what their user must have meant. */
#include <syslog.h>

#include "mount/rules/apply.h"
#include "util/log.h"
#include "util/units.h"

#define SHORT_TTL_MS 60000

void warn_of_conflicts(struct mount *mount, const struct rules *rules)
{
    unsigned flags = rules_within(rules, "");
    uint64_t ttl_ms = engine_get(mount->engine, OPTION_TTL);
    bool expires = mount->coherence == COHERENCE_TTL;
    char ttl[UNIT_TEXT_BYTES];

    format_duration(ttl_ms, ttl);
    if (expires && ttl_ms < SHORT_TTL_MS && (flags & RULE_KEEP))
        log_line(LOG_WARNING,
                 "the rule keep saves little, since this source reports no changes and its names "
                 "expire after ttl=%s; raise ttl, or use coherence=exclusive if only this mount "
                 "changes it",
                 ttl);
    if (expires && ttl_ms == 0 && !mount->checks_opens)
        log_line(LOG_WARNING, "open.check=off saves little, since with ttl=0 every open still asks "
                              "the source for the file's attributes; raise ttl");
    if (expires && ttl_ms == TTL_FOREVER_MS && mount->checks_opens)
        log_line(LOG_WARNING, "despite ttl=forever, every open asks the source; add open.check=off "
                              "if the files do not change either");
    if (!mount->shows_xattrs && mount->admits_others)
        log_line(LOG_WARNING, "xattr=off saves few requests with allow_other, since the kernel "
                              "must still be able to ask for ACLs");
}
