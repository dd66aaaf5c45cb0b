#!/bin/sh
# Ask an agent from a CI job, wait, and print its answer. This needs curl 7.71 or later, and jq.
#
#   AX_URL=https://desk.example AX_TOKEN=... ask-an-agent.sh ADDRESS < question.txt
#
# AX_WAIT is how many seconds to wait (600). With AX_KEY, a second run picks up the first one's question.
# As with `ax send --wait`, the exit status is 0 for an answer, 1 for a failure, 2 for wrong usage, 3 if
# no answer came in time, and 4 if the question is stored but what followed failed.
set -eu

usage() {
    echo "Usage: AX_URL=URL AX_TOKEN=TOKEN [AX_WAIT=SECONDS] [AX_KEY=KEY] $0 ADDRESS < QUESTION" >&2
    exit 2
}
if [ $# -ne 1 ] || [ -z "${AX_URL:-}" ] || [ -z "${AX_TOKEN:-}" ]; then usage; fi
case "${AX_WAIT:=600}" in *[!0-9]* | 0?*) usage ;; esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
# In an argument of curl, the token would show in the list of processes.
printf 'Authorization: Bearer %s\n' "$AX_TOKEN" >"$work/token"

# This calls the API and leaves its answer in a file. Each call here is safe to repeat.
call() {
    path=$1
    shift
    : >"$work/answer"
    status=$(curl --silent --show-error --retry 5 --retry-connrefused --max-time 120 --write-out '%{http_code}' \
        --header "@$work/token" --output "$work/answer" "$@" "${AX_URL%/}/api/v1$path") || exit "$failure"
    if [ "$(jq .ok "$work/answer" 2>/dev/null)" = true ]; then return; fi
    cause=$(jq -r '.error // empty | "\(.message) [\(.code)]", .hint // empty' "$work/answer" 2>/dev/null) || true
    printf 'ax: %s\n' "${cause:-Something other than ax answered at $AX_URL, with the status $status.}" >&2
    exit "$failure"
}

failure=1
key=${AX_KEY:-$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')}
jq --raw-input --slurp --arg to "$1" --arg key "$key" '{to: $to, text: ., request: true, key: $key}' >"$work/question"
call /messages --data-binary "@$work/question"
question=$(jq -r .data.id "$work/answer")

failure=4
deadline=$(($(date +%s) + AX_WAIT))
while :; do
    left=$((deadline - $(date +%s)))
    # Proxies often end a request that has been silent for a minute.
    call "/inbox?reply_to=$question&wait=$((left > 50 ? 50 : left > 0 ? left : 0))"
    reply=$(jq -r '.data.items[0].id // empty' "$work/answer")
    if [ -n "$reply" ]; then break; fi
    if [ "$(date +%s)" -ge "$deadline" ]; then
        echo "ax: No reply to $question came in time. It is stored, and may still be answered." >&2
        exit 3
    fi
done

call "/messages/$reply/fetch" --request POST
jq -r .data.body "$work/answer"
