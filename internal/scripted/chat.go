package scripted

import "github.com/tidwall/gjson"

// created is the time that OpenAI's replies claim.
const created = 1700000000

func parseChat(_ string, body gjson.Result) prompt {
	p := prompt{model: body.Get("model").Str, stream: body.Get("stream").Bool()}
	for _, t := range body.Get("tools.#.function").Array() {
		p.tools = append(p.tools, tool{name: t.Get("name").Str, schema: t.Get("parameters")})
	}
	for _, m := range body.Get("messages").Array() {
		var msg message
		switch text := textOf(m.Get("content")); m.Get("role").Str {
		case "user":
			msg.text = text
		case "tool":
			msg.results = []Result{{m.Get("tool_call_id").Str, text}}
		case "assistant":
			msg.fromModel = true
			for _, id := range m.Get("tool_calls.#.id").Array() {
				msg.calls = append(msg.calls, id.Str)
			}
		}
		p.messages = append(p.messages, msg)
	}
	return p
}

func finishReason(r reply) string {
	if len(r.calls) > 0 {
		return "tool_calls"
	}
	return "stop"
}

func completion(r reply, object string, choice, usage raw) raw {
	return jsonf(`{"id":%s,"object":%s,"created":%s,"model":%s,"choices":[%s],"usage":%s}`, r.id, object, created, r.model, choice, usage)
}

func chatUsage() raw {
	return jsonf(`{"prompt_tokens":%s,"completion_tokens":%s,"total_tokens":%s}`, TokensIn, TokensOut, TokensIn+TokensOut)
}

func wholeChat(r reply) raw {
	var calls []raw
	for _, c := range r.calls {
		calls = append(calls, jsonf(`{"id":%s,"type":"function","function":{"name":%s,"arguments":%s}}`, c.id, c.tool.name, c.input))
	}
	msg := jsonf(`{"role":"assistant","content":%s}`, r.text)
	if len(calls) > 0 {
		msg = jsonf(`{"role":"assistant","content":%s,"tool_calls":[%s]}`, r.text, calls)
	}
	return completion(r, "chat.completion", jsonf(`{"index":0,"message":%s,"finish_reason":%s}`, msg, finishReason(r)), chatUsage())
}

func streamChat(r reply) (events, closing []raw) {
	const chunk = "chat.completion.chunk"
	send := func(delta raw) {
		events = append(events, completion(r, chunk, jsonf(`{"index":0,"delta":%s,"finish_reason":null}`, delta), "null"))
	}
	send(`{"role":"assistant","content":""}`)
	for _, piece := range pieces(r.text) {
		send(jsonf(`{"content":%s}`, piece))
	}
	for i, c := range r.calls {
		send(jsonf(`{"tool_calls":[{"index":%s,"id":%s,"type":"function","function":{"name":%s,"arguments":""}}]}`, i, c.id, c.tool.name))
		for _, piece := range pieces(c.input) {
			send(jsonf(`{"tool_calls":[{"index":%s,"function":{"arguments":%s}}]}`, i, piece))
		}
	}
	return events, []raw{
		completion(r, chunk, jsonf(`{"index":0,"delta":{},"finish_reason":%s}`, finishReason(r)), "null"),
		completion(r, chunk, "", chatUsage()),
		"[DONE]",
	}
}
