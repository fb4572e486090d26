# A small MCP server on stdio. Its arguments name the faults that it shows, or add tools with `tool:NAME`.
echo $$ >> mcp.pids
tools="echo env die stall grow refuse picture"
instructions=
capabilities=
for fault in "$@"; do
    case $fault in
        hang) exec sleep 600 ;;
        gated) until [ -e open ]; do sleep 0.02; done ;;
        crash) echo "cannot log in with $LOGIN_TOKEN" >&2; exit 3 ;;
        flood) yes noise | head -c 20000000 >&2; echo "this line is not JSON" ;;
        linger) trap '' TERM; trap 'sleep 600' EXIT ;;
        canned) canned=yes instructions='"instructions":"Search before you file.",' ;;
        prompts) capabilities='"prompts":{},"resources":{},' ;;
        tool:*) tools+=" ${fault#tool:}" ;;
    esac
done

field() { [[ $line =~ \"$1\":\"?([^\",}]*) ]] && echo "${BASH_REMATCH[1]}"; }
reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$(field id),\"result\":$1}"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}],\"isError\":${2:-false}}"; }

while read -r line; do
    case ${canned:+canned }$(field method) in
        'canned tools/list') reply "$(cat list.json)" ;;
        'canned tools/call') echo "$line" > call.json; reply "$(cat result.json)" ;;
        *initialize)
            reply '{'"$instructions"'"protocolVersion":"2025-06-18","capabilities":{'"$capabilities"'"tools":{"listChanged":true}},"serverInfo":{"name":"test","version":"1"}}' ;;
        tools/list)
            list=$(printf '{"name":"%s","inputSchema":{"type":"object"}},' $tools)
            reply "{\"tools\":[${list%,}]}" ;;
        prompts/list) reply '{"prompts":[{"name":"greet","description":"Greet somebody","arguments":[{"name":"who"}]}]}' ;;
        prompts/get) reply '{"messages":[{"role":"user","content":{"type":"text","text":"Say hello to '"$(field who)"'"}}]}' ;;
        resources/list) reply '{"resources":[]}' ;;
        resources/templates/list) reply '{"resourceTemplates":[]}' ;;
        notifications/cancelled) echo $$ > cancelled ;;
        tools/call)
            case $(field name) in
                echo) say "$(field text)" ;;
                env) say "$(env | tr -cd '[:alnum:]_=\n-' | tr '\n' ' ')" ;;
                ask)
                    form='{"type":"object","properties":{"sure":{"type":"boolean"}}}'
                    echo '{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"Really?","requestedSchema":'"$form"'}}'
                    say "$(read -r line; echo "$(field action) $(field sure)")" ;;
                die) exit 1 ;;
                stall) echo $$ > stalled ;;
                grow) tools+=" grown"; echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'; say ok ;;
                refuse) say "not today" true ;;
                picture) reply '{"content":[{"type":"image","mimeType":"image/gif","data":"R0lGODlh"}]}' ;;
                *) say "called $(field name)" ;;
            esac ;;
    esac
done
