# What the .deb and the .rpm both do. The build puts this at the top of each of their scripts.
set -e
root=${DPKG_ROOT:-}
unit=forewarn-agent.service

# An image build may run in a chroot, with no systemd to talk to.
has_systemd() {
    [ -d "$root/run/systemd/system" ]
}

tell_systemd() {
    if has_systemd; then
        systemctl "$@"
    fi
}

say() {
    echo "forewarn-agent: $*" >&2
}

# As the service's user, since the agent trusts no other's files.
agent() {
    user=$(systemctl show --value --property=User "$unit")
    ${user:+runuser -u "$user" --} forewarn-agent "$@"
}

remove_bytecode() {
    find "$root/usr/lib/forewarn-agent" -name __pycache__ -prune -exec rm -r {} +
}

# Compile now, since the service's user may not be able to write bytecode. A failure is ignored,
# since an image may be built on another kind of CPU.
add_bytecode() {
    library=$root/usr/lib/forewarn-agent
    (umask 022 && "$library/python/bin/python3" -I -OO -X no_debug_ranges -m compileall -q "$library") || true
}

reload_systemd() {
    tell_systemd daemon-reload
    # logind reads its drop-ins again, if it is running. A restart could end people's sessions.
    tell_systemd kill --signal=HUP systemd-logind.service 2>/dev/null || true
}

# The config is not a file of the package, so no upgrade can replace it or stop to ask about it.
# The agent is not started: it has no control_url yet, and its first poll switches the feed on.
after_install() {
    if [ ! -e "$root/etc/forewarn/agent.toml" ]; then
        install -m 0644 "$root/usr/share/forewarn-agent/agent.toml" "$root/etc/forewarn/"
    fi
    add_bytecode
    systemctl --root="$root/" --quiet enable "$unit"
    reload_systemd
}

# Whatever becomes of the agent, the package is configured: a failure would block other upgrades.
after_upgrade() {
    add_bytecode
    reload_systemd
    case $(tell_systemd is-active "$unit") in
        active | activating | failed) ;;
        *) return 0 ;;
    esac
    if agent run --dry-run; then
        forewarn-agent --service restart ||
            say "The new version did not start. See: journalctl -u $unit"
    else
        say "The agent was not restarted. Fix the problem above, and run: systemctl restart $unit"
    fi
}

# If the config is broken, use the sample. It gives the usual state_dir, which is all that is needed.
ask_agent() {
    code=0
    agent "$@" || code=$?
    if [ "$code" -eq 2 ]; then
        agent "$@" --config "$root/usr/share/forewarn-agent/agent.toml"
    else
        return "$code"
    fi
}

status_shows() {
    ask_agent status --json 2>/dev/null | grep -Eq "^  $1"
}

# A drained VM must not lose the agent that would bring it back.
refuse_if_drained() {
    if status_shows '"phase": "(draining|drained|recovering|stranded)"'; then
        say "The VM is out of service, and only the agent would bring it back. Try again when" \
            "\`forewarn-agent status\` shows it serving, or first run: systemctl stop $unit"
        exit 1
    fi
}

retire() {
    if status_shows '"running": true'; then
        refuse_if_drained
        ask_agent retire --wait 30s >/dev/null || refuse_if_drained
    fi
    if status_shows '"retired": false'; then
        say "The VM has not left its group. Once it shows as silent, run: forewarn forget VM"
    fi
}

before_removal() {
    if has_systemd; then
        retire
        systemctl stop 'forewarn-agent-*' "$unit"
        rm -f "$root/run/systemd/logind.conf.d/zz-forewarn-agent.conf"
        systemctl reset-failed "$unit" 2>/dev/null || true
    fi
    remove_bytecode
}

disable_unit() {
    rm -f "$root/etc/systemd/system/multi-user.target.wants/$unit"
}
