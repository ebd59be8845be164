# shellcheck shell=bash
# Completion for vmio. Commands, flags and names all come from its help.

_vmio_offer() {
    mapfile -t COMPREPLY < <(compgen -P "${2-}" -W "$1" -- "${cur#"${2-}"}")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace
}

# _vmio_names SECTION SUFFIX
_vmio_names() {
    "${words[0]}" ctl --help | sed -n "/^$1:/,/^\$/s/^  \([^ ]*\).*/\1$2/p"
}

# _vmio_offer_lines: like _vmio_offer, for names that others chose, which must not be expanded.
_vmio_offer_lines() {
    local line
    compopt -o filenames
    while IFS= read -r line; do
        [[ $line != "$cur"* ]] || COMPREPLY+=("$line")
    done
}

_vmio_mounts() {
    findmnt --list --noheadings --types fuse.vmio --output TARGET
}

_vmio_jobs() {
    sed -n "s|.* 00010000 .* @vmio/job/$EUID/|@|p" /proc/net/unix
}

# The values of the option before the "=" in $1, if there are only a few.
_vmio_values() {
    case $1 in
        ttl) echo forever ;;
        memory) echo auto ;;
        *) "${words[0]}" ctl --help | sed -n -e "/^  ${1//[^a-z._]/} /!d" \
            -e 's/.*: \([a-z, ]*\) (default.*/\1/p' -e 's/.*(default o\(n\|ff\)).*/on off/p' | tr -d , ;;
    esac
}

# _vmio_offer_value NAME=BEGINNING. readline replaces only what follows the last "=".
_vmio_offer_value() {
    cur=${1##*=}
    case ${1%%=*} in
        config | state | log | *.dir) _filedir ;;
        *) _vmio_offer "$(_vmio_values "${1%%=*}")" ;;
    esac
}

# Succeeds if the cursor is in the command line of the program that "vmio run" starts.
_vmio_complete_program() {
    local i
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            _command_offset $((i + 1))
            return 0
        fi
    done
    return 1
}

_vmio() {
    local cur prev words cword
    _init_completion -n =@ || return
    local command=${words[1]}

    if ((cword == 1)) || [[ $command == help ]]; then
        _vmio_offer "$("${words[0]}" --help | sed -n 's/^  vmio \([a-z]\+\).*/\1/p') --help --version"
    elif [[ $command == run ]] && _vmio_complete_program; then
        return
    elif [[ $prev == -o || $prev == --options ]]; then
        if [[ ${cur##*,} == *=* ]]; then
            _vmio_offer_value "${cur##*,}"
            return
        fi
        cur=${cur##*=} # readline replaces only what follows the last "="
        _vmio_offer "$(_vmio_names Options =) fsname=" "${cur%"${cur##*,}"}"
    elif [[ $command:$prev == run:--name ]]; then
        _vmio_offer_lines < <(_vmio_jobs | cut -c 2-)
    elif [[ $command == ctl && $cur == *=* ]]; then
        _vmio_offer_value "$cur"
    elif [[ $cur == -* ]]; then
        _vmio_offer "$("${words[0]}" "$command" --help 2>/dev/null | sed -n 's/^Flags://p' | tr -d ,)"
    else
        case $command:$cword in
            mount:*) _filedir -d ;;
            ctl:2 | stat:* | top:*) _vmio_offer_lines < <(_vmio_mounts; _vmio_jobs) ;;
            rules:2 | umount:* | sync:*) _vmio_offer_lines < <(_vmio_mounts) ;;
            ctl:*) _vmio_offer "$(_vmio_names Options '') $(_vmio_names Counters '')" ;;
            *) _filedir ;;
        esac
    fi
}

complete -F _vmio vmio
