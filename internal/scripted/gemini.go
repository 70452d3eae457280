package scripted

import (
	"cmp"
	"path"
	"strings"

	"github.com/tidwall/gjson"
)

func parseGemini(urlPath string, body gjson.Result) prompt {
	model, verb, _ := strings.Cut(path.Base(urlPath), ":")
	p := prompt{model: model, stream: verb == "streamGenerateContent"}
	if schema := body.Get("generationConfig.responseJsonSchema"); schema.Exists() {
		p.filler = string(example(schema)) // a router asks again until it gets JSON
	}
	for _, t := range body.Get("tools.#.functionDeclarations|@flatten").Array() {
		schema := t.Get("parametersJsonSchema")
		if !schema.Exists() {
			schema = t.Get("parameters")
		}
		p.tools = append(p.tools, tool{name: t.Get("name").Str, schema: schema})
	}
	for _, content := range body.Get("contents").Array() {
		msg := message{fromModel: content.Get("role").Str == "model", text: textOf(content.Get("parts"))}
		for _, call := range content.Get("parts.#.functionCall").Array() {
			msg.calls = append(msg.calls, call.Get("id").Str)
		}
		for _, result := range content.Get("parts.#.functionResponse").Array() {
			msg.results = append(msg.results, Result{result.Get("id").Str, cmp.Or(result.Get("response.output").Str, result.Get("response").Raw)})
		}
		p.messages = append(p.messages, msg)
	}
	return p
}

// example is a plain value that fits a schema.
func example(schema gjson.Result) raw {
	if choices := schema.Get("enum").Array(); len(choices) > 0 {
		return raw(choices[0].Raw)
	}
	switch strings.ToLower(schema.Get("type").Str) {
	case "object":
		var fields []raw
		for name, field := range schema.Get("properties").ForEach {
			fields = append(fields, jsonf("%s:%s", name.Str, example(field)))
		}
		return jsonf("{%s}", fields)
	case "array":
		return "[]"
	case "integer", "number":
		return "1"
	case "boolean":
		return "false"
	}
	return jsonf("%s", Done)
}

func geminiParts(r reply, texts []string) (parts []raw) {
	for _, text := range texts {
		if text != "" {
			parts = append(parts, jsonf(`{"text":%s}`, text))
		}
	}
	for _, c := range r.calls {
		parts = append(parts, jsonf(`{"functionCall":{"id":%s,"name":%s,"args":%s}}`, c.id, c.tool.name, raw(c.input)))
	}
	return parts
}

func geminiChunk(r reply, last bool, parts ...raw) raw {
	var finish, usage raw
	if last {
		finish = `,"finishReason":"STOP"`
		usage = jsonf(`,"usageMetadata":{"promptTokenCount":%s,"candidatesTokenCount":%s,"totalTokenCount":%s}`, TokensIn, TokensOut, TokensIn+TokensOut)
	}
	return jsonf(`{"candidates":[{"content":{"role":"model","parts":[%s]},"index":0%s}]%s,"modelVersion":%s,"responseId":%s}`, parts, finish, usage, r.model, r.id)
}

func wholeGemini(r reply) raw { return geminiChunk(r, true, geminiParts(r, []string{r.text})...) }

func streamGemini(r reply) (events, closing []raw) {
	for _, part := range geminiParts(r, pieces(r.text)) {
		events = append(events, geminiChunk(r, false, part))
	}
	return events, []raw{geminiChunk(r, true, `{"text":""}`)}
}
