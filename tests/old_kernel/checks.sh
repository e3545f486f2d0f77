# shellcheck shell=dash disable=SC2016 # Commands are expanded by the sandbox's shell.
# What each mode does on Linux 6.1. Runs inside the guest, with busybox alone.

failures=0
host_token=token-of-the-old-kernel-checks
secret='secret-of-the-old-kernel-checks-0123456789'

# check WHAT GOT PATTERN
check() {
    # shellcheck disable=SC2254
    case $2 in
    $3) echo "ok    $1" ;;
    *)
        echo "FAIL  $1: wanted $3, got $2"
        failures=$((failures + 1))
        ;;
    esac
}

# start COMMAND...
start() {
    : >/tmp/log
    "$@" >>/tmp/log 2>&1 &
    server=$!
    timeout 60 sh -c 'until grep -q "listening on" /tmp/log; do sleep 0.1; done'
    cat /tmp/log
}

stop() {
    kill "$server"
    wait "$server"
    check "it exits 0 on SIGTERM" $? 0
}

# call TOKEN METHOD TARGET [BODY]: prints the whole answer.
call() {
    printf '%s %s HTTP/1.0\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s' \
        "$2" "$3" "$1" "${#4}" "$4" >/tmp/request
    # A client that closes its sending side has left, so nc must not see the end of its input.
    nc 127.0.0.1 8000 -e sh -c 'cat /tmp/request; cat >/tmp/answer'
    cat /tmp/answer
}

field() { echo "$2" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"; }
create() { call $host_token POST /v1/sandboxes "$1"; }

# in_sandbox CREATE-ANSWER METHOD ROUTE [BODY]
in_sandbox() { call "$(field token "$1")" "$2" "/v1/sandboxes/$(field id "$1")$3" "$4"; }
run() { in_sandbox "$1" POST /exec "{\"cmd\":\"$2\",\"stream\":false,\"merge_stderr\":true$3}"; }
sleepers() { pidof sleep | wc -w; }

# grant_run SHELL-TEXT [MORE-FIELDS]
grant_run() {
    request="{\"argv\":[\"sh\",\"-c\",\"exec 2>&1; $1\"]$2}"
    call "$(printf %s "$request" | SANDBOX_AUTH_SECRET=$secret sbx-server sign exec)" POST /v1/exec "$request"
}

detached='(setsid sleep 301 >/dev/null 2>&1 &); sleep 302 >/dev/null 2>&1 & sleep 1'
native="env SBX_TOKEN=$host_token SBX_BIND=127.0.0.1 SBX_PORT=8000"
echo public >/tmp/public

check "the kernel is 6.1" "$(uname -r)" '6.1.*'
sbx-server check

echo "== pool mode"
check "it refuses to start" "$(timeout 30 env SBX_TOKEN=$host_token SBX_HOST_MODE=1 sbx-server 2>&1; echo "=$?")" \
    '*required for the documented isolation guarantees*=1'
# shellcheck disable=SC2086
start $native SBX_HOST_MODE=1 SBX_MIN_LANDLOCK_ABI=2 sbx-server
check "health names the ABI" "$(call $host_token GET /health)" '*"abi":2,"features":?"fs","refer"?}*'
a=$(create '{}')
b=$(create '{}')
home=$(field home "$a")
check "a sandbox is confined" "$a" '*"confinement":"landlock"*'
check "a command has its uid" "$(run "$a" 'id -u')" "*\"stdout\":\"$(field uid "$a")?n\"*"
check "a terminal works" "$(run "$a" 'stty size' ',"pty":{"rows":7,"cols":9}')" '*"stdout":"7 9?r?n"*'
check "a file is written" "$(in_sandbox "$a" PUT '/files/write?path=note&mode=644' hidden)" '*"size":6*'
check "its owner reads it" "$(run "$a" 'chmod 755 .; cat note')" '*"stdout":"hidden"*'
check "a sibling cannot, whatever its mode" "$(run "$b" "cat $home/note")" '*Permission denied*'
check "nor through a link and the API" \
    "$(run "$b" "ln -s $home/note link" >/dev/null; in_sandbox "$b" GET '/files/read?path=link')" 'HTTP/1.? 400*'
check "/tmp is closed" "$(run "$a" 'cat /tmp/public')" '*Permission denied*'
check "a file moves between directories" "$(run "$a" 'mkdir d; ln note d/n; cat d/n')" '*"stdout":"hidden"*'
connect='nc 127.0.0.1 8000 -e true'
check "a sandbox can connect" "$(run "$a" "$connect")" '*"exit_code":0*'
check "but not with network none" "$(run "$(create '{"network":"none"}')" "$connect")" '*Permission denied*'
check "a timeout fires" "$(run "$a" "$detached; sleep 303" ',"timeout":3')" '*"reason":"timeout"*'
check "and kills detached processes" "$(sleepers)" 0
run "$a" "$detached" >/dev/null
run "$b" "$detached" >/dev/null
check "a normal exit leaves them" "$(sleepers)" 4
check "a sibling cannot signal them" "$(run "$(create '{}')" 'kill -9 $(pidof sleep)')" '*not permitted*'
check "a sandbox is deleted" "$(in_sandbox "$a" DELETE '')" '*"deleted":true*'
check "with its processes, and no others" "$(sleepers)" 2
check "and its home" "$(ls "$home" 2>&1)" '*No such file*'
view=$(create '{"view":"private"}')
check "a private view is made" "$view" '*"view":"private"*'
check "it has its own /tmp" "$(run "$view" 'touch /tmp/own; ls /tmp')" '*"stdout":"own?n"*'
stop
check "nothing is left" "$(sleepers) $(find /sbx/homes -mindepth 1 -type d)" '0 '

echo "== dedicated mode"
# shellcheck disable=SC2086
start $native sbx-server
check "a command runs" "$(call $host_token POST /v1/exec '{"cmd":"cat /tmp/public; exit 3"}')" \
    '*"data":"public?n"*"exit_code":3*'
check "a timeout fires" "$(call $host_token POST /v1/exec "{\"cmd\":\"$detached; sleep 303\",\"timeout\":3}")" \
    '*"reason":"timeout"*'
check "and kills detached processes" "$(sleepers)" 0
stop

echo "== grant mode"
grants="env SANDBOX_AUTH_SECRET=$secret SANDBOX_HOST=127.0.0.1 SANDBOX_PORT=8000 SANDBOX_BASE_WORKDIR=/work/base"
# shellcheck disable=SC2086
check "it refuses to start" "$(timeout 30 $grants sbx-server 2>&1; echo "=$?")" \
    '*required for the documented isolation guarantees*=1'
# shellcheck disable=SC2086
start $grants SBX_MIN_LANDLOCK_ABI=2 sbx-server
check "it says what is open" "$(cat /tmp/log)" '*files: NOT confined*truncate*signals: NOT confined*'
check "a run is not root" "$(grant_run 'id -u')" '*"stdout":"60999?n"*'
check "a run writes in its directory" "$(grant_run 'echo hi >f; cat f')" '*"stdout":"hi?n"*'
check "and cannot read /tmp" "$(grant_run 'cat /tmp/public')" '*Permission denied*'
check "or the server's environment" "$(grant_run "cat /proc/$server/environ")" '*Permission denied*'
check "it changes modes in its directory" "$(grant_run 'touch f; chmod 751 f; stat -c %a f')" '*"stdout":"751?n"*'
check "and not outside" "$(grant_run 'chmod 600 /tmp/public')" '*Operation not permitted*'
check "a run with detached processes ends" "$(grant_run "$detached")" '*"ok":true*'
check "and takes them with it" "$(sleepers)" 0
stop

[ $failures = 0 ]
