package scripted

import "github.com/tidwall/gjson"

func parseResponses(_ string, body gjson.Result) prompt {
	p := prompt{
		model: body.Get("model").Str, stream: body.Get("stream").Bool(), previous: body.Get("previous_response_id").Str,
		warmUp: body.Get("generate").Type == gjson.False, tools: responsesTools(body.Get("tools"), ""),
	}
	for _, item := range body.Get("input").Array() {
		var msg message
		switch kind, role := item.Get("type").Str, item.Get("role").Str; {
		case item.Type == gjson.String:
			msg.text = item.Str
		case kind == "additional_tools":
			p.tools = append(p.tools, responsesTools(item.Get("tools"), "")...)
		case kind == "function_call", kind == "custom_tool_call":
			msg.fromModel, msg.calls = true, []string{item.Get("call_id").Str}
		case kind == "function_call_output", kind == "custom_tool_call_output":
			msg.results = []Result{{item.Get("call_id").Str, textOf(item.Get("output"))}}
		case role == "assistant":
			msg.fromModel = true
		case role == "user":
			msg.text = textOf(item.Get("content"))
		}
		p.messages = append(p.messages, msg)
	}
	return p
}

func responsesTools(list gjson.Result, namespace string) (tools []tool) {
	for _, t := range list.Array() {
		if kind, name := t.Get("type").Str, t.Get("name").Str; kind == "namespace" {
			tools = append(tools, responsesTools(t.Get("tools"), name)...)
		} else {
			tools = append(tools, tool{name: name, namespace: namespace, schema: t.Get("parameters"), freeform: kind == "custom"})
		}
	}
	return tools
}

func response(r reply, status string, output []raw, usage raw) raw {
	return jsonf(`{"id":%s,"object":"response","created_at":%s,"status":%s,"model":%s,"output":[%s],"usage":%s}`, r.id, created, status, r.model, output, usage)
}

func outputText(text string) raw {
	return jsonf(`{"type":"output_text","text":%s,"annotations":[]}`, text)
}

func messageItem(r reply, status string, content raw) raw {
	return jsonf(`{"type":"message","id":%s,"status":%s,"role":"assistant","content":[%s]}`, "msg_"+r.id, status, content)
}

// wire gives the type of a call's item, and the field that holds its input.
func (c toolCall) wire() (kind, field string) {
	if c.tool.freeform {
		return "custom_tool_call", "input"
	}
	return "function_call", "arguments"
}

func callItem(c toolCall, status, input string) raw {
	var namespace raw
	if c.tool.namespace != "" {
		namespace = jsonf(`"namespace":%s,`, c.tool.namespace)
	}
	kind, field := c.wire()
	return jsonf(`{"type":%s,"id":%s,"status":%s,"call_id":%s,%s"name":%s,%s:%s}`, kind, "fc_"+c.id, status, c.id, namespace, c.tool.name, field, input)
}

func wholeResponse(r reply) raw {
	var output []raw
	if r.text != "" {
		output = append(output, messageItem(r, "completed", outputText(r.text)))
	}
	for _, c := range r.calls {
		output = append(output, callItem(c, "completed", c.input))
	}
	return response(r, "completed", output, jsonf(
		`{"input_tokens":%s,"input_tokens_details":{"cached_tokens":0},"output_tokens":%s,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":%s}`,
		TokensIn, TokensOut, TokensIn+TokensOut))
}

func streamResponse(r reply) (events, closing []raw) {
	send := func(kind string, fields raw) {
		events = append(events, jsonf(`{"type":%s,"sequence_number":%s,%s}`, "response."+kind, len(events), fields))
	}
	index := 0
	item := func(kind string, body raw) { send(kind, jsonf(`"output_index":%s,"item":%s`, index, body)) }
	send("created", jsonf(`"response":%s`, response(r, "in_progress", nil, "null")))
	if r.text != "" {
		at := jsonf(`"item_id":%s,"output_index":0,"content_index":0`, "msg_"+r.id)
		item("output_item.added", messageItem(r, "in_progress", ""))
		send("content_part.added", jsonf(`%s,"part":%s`, at, outputText("")))
		for _, piece := range pieces(r.text) {
			send("output_text.delta", jsonf(`%s,"delta":%s`, at, piece))
		}
		send("output_text.done", jsonf(`%s,"text":%s`, at, r.text))
		send("content_part.done", jsonf(`%s,"part":%s`, at, outputText(r.text)))
		item("output_item.done", messageItem(r, "completed", outputText(r.text)))
		index++
	}
	for _, c := range r.calls {
		kind, field := c.wire()
		at := jsonf(`"item_id":%s,"output_index":%s`, "fc_"+c.id, index)
		item("output_item.added", callItem(c, "in_progress", ""))
		for _, piece := range pieces(c.input) {
			send(kind+"_"+field+".delta", jsonf(`%s,"delta":%s`, at, piece))
		}
		send(kind+"_"+field+".done", jsonf(`%s,%s:%s`, at, field, c.input))
		item("output_item.done", callItem(c, "completed", c.input))
		index++
	}
	send("completed", jsonf(`"response":%s`, wholeResponse(r)))
	return events[:len(events)-1], events[len(events)-1:]
}
