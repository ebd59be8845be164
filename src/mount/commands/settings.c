/* Changing options, and loading the configuration file. */
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include "mount/commands/commands.h"
#include "mount/rules/apply.h"
#include "util/error.h"
#include "util/log.h"

/* Guarded by mutex, which is held across a whole change, and comes before all other locks. */
static struct {
    pthread_mutex_t mutex;
    struct rules *rules;     /* in force */
    struct options at_mount; /* constant */
} loaded = {PTHREAD_MUTEX_INITIALIZER};

void log_warning(void *context, const char *text)
{
    log_line(LOG_WARNING, "%s", text);
}

int settings_start(struct mount *mount, const struct options *options)
{
    loaded.at_mount = *options;
    int error = read_rules(mount, options->config, &loaded.rules);

    if (!error)
        install_rules(mount, rules_get(loaded.rules));
    return error;
}

struct rules *settings_get_rules(void)
{
    pthread_mutex_lock(&loaded.mutex);
    struct rules *rules = rules_get(loaded.rules);
    pthread_mutex_unlock(&loaded.mutex);
    return rules;
}

/* What a new file makes of an option, or NULL if that stays. One that is taken out is reset. */
static const char *value_from_file(const struct rules *rules, enum name_id id)
{
    if (loaded.at_mount.values[id].is_given)
        return NULL;
    if (rules_option(rules, id))
        return rules_option(rules, id);
    return rules_option(loaded.rules, id) ? names[id].default_text : NULL;
}

static bool needs_new_mount(const struct rules *rules, enum name_id id)
{
    const char *value = names[id].fixed ? value_from_file(rules, id) : NULL;
    struct options wanted = {0};

    return value && options_assign(&wanted, id, value) == 0 &&
           !options_agree(&wanted, &loaded.at_mount, id);
}

/* Called with the mutex. ignored receives the options that the file changes in vain. */
static int apply(struct mount *mount, const struct setting *settings, size_t count,
                 const char *config, bool ignored[OPTION_COUNT])
{
    struct setting all[OPTION_COUNT + MAX_SETTINGS_AT_ONCE];
    struct rules *rules = NULL;
    size_t total = 0;
    int error = config ? read_rules(mount, config, &rules) : 0;
    if (error)
        return error;

    for (enum name_id id = 0; config && id < OPTION_COUNT; id++) {
        ignored[id] = needs_new_mount(rules, id);
        if (!names[id].fixed && value_from_file(rules, id))
            all[total++] = (struct setting){id, value_from_file(rules, id)};
    }
    memcpy(all + total, settings, count * sizeof *settings);
    error = engine_set(mount->engine, all, total + count);
    if (!error)
        mount_follow_options(mount);
    if (!error && config) {
        rules_put(loaded.rules);
        loaded.rules = rules_get(rules);
        install_rules(mount, rules_get(rules));
    }
    rules_put(rules);
    return error;
}

int settings_change(struct mount *mount, const struct setting *settings, size_t count,
                    warning_sink *warn, void *context)
{
    bool ignored[OPTION_COUNT] = {0};
    const char *config = NULL;
    char text[128];

    for (size_t i = 0; i < count; i++)
        config = settings[i].id == OPTION_CONFIG ? settings[i].value : config;
    pthread_mutex_lock(&loaded.mutex);
    int error = apply(mount, settings, count, config, ignored);
    pthread_mutex_unlock(&loaded.mutex);
    if (error)
        return error;

    estimate_review(mount);
    for (enum name_id id = 0; id < OPTION_COUNT; id++) {
        snprintf(text, sizeof text, "%s keeps its value until the next mount", names[id].text);
        if (ignored[id])
            warn(context, text);
    }
    struct rules *rules = config ? settings_get_rules() : NULL;
    glance_at_rules(mount, rules, warn, context);
    rules_put(rules);
    return 0;
}

static void *reload(void *argument)
{
    struct mount *mount = argument;
    char config[PATH_MAX];

    if (engine_get_text(mount->engine, OPTION_CONFIG, config, sizeof config) || !*config)
        return NULL;
    if (settings_change(mount, &(struct setting){OPTION_CONFIG, config}, 1, log_warning, NULL))
        log_line(LOG_ERR, "%s; the old configuration stays", last_error());
    else
        log_event("reloaded %s", config);
    return NULL;
}

void settings_reload(struct mount *mount)
{
    if (start_detached_thread("vmio-reload", reload, mount))
        log_line(LOG_ERR, "cannot start a thread to reload the configuration");
}
