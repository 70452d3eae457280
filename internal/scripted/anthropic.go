package scripted

import "github.com/tidwall/gjson"

func parseMessages(_ string, body gjson.Result) prompt {
	p := prompt{model: body.Get("model").Str, stream: body.Get("stream").Bool(), previous: body.Get("thread.previous_message_id").Str}
	for _, t := range body.Get("tools").Array() {
		p.tools = append(p.tools, tool{name: t.Get("name").Str, schema: t.Get("input_schema")})
	}
	for _, m := range body.Get(`messages.#(role!="system")#`).Array() {
		msg := message{fromModel: m.Get("role").Str == "assistant", text: textOf(m.Get("content"))}
		for _, block := range m.Get("content").Array() {
			switch block.Get("type").Str {
			case "tool_use":
				msg.calls = append(msg.calls, block.Get("id").Str)
			case "tool_result":
				msg.results = append(msg.results, Result{block.Get("tool_use_id").Str, textOf(block.Get("content"))})
			}
		}
		p.messages = append(p.messages, msg)
	}
	return p
}

func stopReason(r reply) string {
	if len(r.calls) > 0 {
		return "tool_use"
	}
	return "end_turn"
}

func anthropicMessage(r reply, content []raw, stop raw, tokensOut int) raw {
	return jsonf(`{"id":%s,"type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,"stop_sequence":null,"usage":{"input_tokens":%s,"output_tokens":%s}}`,
		r.id, r.model, content, stop, TokensIn, tokensOut)
}

func textBlock(text string) raw { return jsonf(`{"type":"text","text":%s}`, text) }

func toolUseBlock(c toolCall, input string) raw {
	return jsonf(`{"type":"tool_use","id":%s,"name":%s,"input":%s}`, c.id, c.tool.name, raw(input))
}

func wholeMessage(r reply) raw {
	var content []raw
	if r.text != "" {
		content = append(content, textBlock(r.text))
	}
	for _, c := range r.calls {
		content = append(content, toolUseBlock(c, c.input))
	}
	return anthropicMessage(r, content, jsonf("%s", stopReason(r)), TokensOut)
}

func streamMessage(r reply) (events, closing []raw) {
	events = []raw{jsonf(`{"type":"message_start","message":%s}`, anthropicMessage(r, nil, "null", 1)), `{"type":"ping"}`}
	index := 0
	block := func(start raw, delta, text string) {
		events = append(events, jsonf(`{"type":"content_block_start","index":%s,"content_block":%s}`, index, start))
		for _, piece := range pieces(text) {
			events = append(events, jsonf(`{"type":"content_block_delta","index":%s,"delta":%s}`, index, jsonf(delta, piece)))
		}
		events = append(events, jsonf(`{"type":"content_block_stop","index":%s}`, index))
		index++
	}
	if r.text != "" {
		block(textBlock(""), `{"type":"text_delta","text":%s}`, r.text)
	}
	for _, c := range r.calls {
		block(toolUseBlock(c, "{}"), `{"type":"input_json_delta","partial_json":%s}`, c.input)
	}
	return events, []raw{
		jsonf(`{"type":"message_delta","delta":{"stop_reason":%s,"stop_sequence":null},"usage":{"output_tokens":%s}}`, stopReason(r), TokensOut),
		`{"type":"message_stop"}`,
	}
}
