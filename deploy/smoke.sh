#!/usr/bin/env bash
# Tries a deployment from outside: stores a note, finds it and runs one turn, then erases what it made.
#   ANABRANCH_URL=http://127.0.0.1:8000 ANABRANCH_API_KEY=... deploy/smoke.sh
set -euo pipefail
: "${ANABRANCH_URL:?}" "${ANABRANCH_API_KEY:?}"

api() {
    local path=$1
    shift
    # From a file, so that the list of processes does not show the key.
    curl --silent --show-error --fail --max-time 120 \
        --header @<(echo "Authorization: Bearer $ANABRANCH_API_KEY") "$@" "$ANABRANCH_URL$path"
}

fail() {
    echo "$1" >&2
    exit 1
}

word=smoke$$x$RANDOM
api "/v1/notes/$word.md" --request PUT --data-binary "The word is $word." >/dev/null
trap 'api "/v1/notes/$word.md?purge=true" --request DELETE' EXIT

until [[ $(api "/v1/search?q=$word") == *"$word.md"* ]]; do
    ((SECONDS < 60)) || fail "Search did not find the note within a minute."
    sleep 0.5
done
echo "search: ok"

events=$(api /v1/turns --data '{"message": "Say hello."}')
[[ $events =~ \"chat_id\":\"([0-9a-f-]+)\" ]] || fail "The turn did not start: $events"
api "/v1/chats/${BASH_REMATCH[1]}?purge=true" --request DELETE >/dev/null
[[ $events == *'"type":"turn_done"'* ]] || fail "The turn failed: ${events##*data: }"
echo "turn: ok"
