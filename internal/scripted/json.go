package scripted

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// raw is JSON text.
type raw string

// jsonf fills each %s of a template with a value as JSON. A []raw gives its
// elements without brackets.
func jsonf(template string, values ...any) raw {
	encoded := make([]any, len(values))
	for i, value := range values {
		switch value := value.(type) {
		case raw:
			encoded[i] = value
		case []raw:
			parts := make([]string, len(value))
			for j, part := range value {
				parts[j] = string(part)
			}
			encoded[i] = strings.Join(parts, ",")
		default:
			encoded[i], _ = json.Marshal(value)
		}
	}
	return raw(fmt.Sprintf(template, encoded...))
}

// textOf reads content that is a string or a list of parts.
func textOf(content gjson.Result) string {
	if !content.IsArray() {
		return content.String()
	}
	var text strings.Builder
	for _, part := range content.Array() {
		text.WriteString(part.Get("text").Str)
	}
	return text.String()
}

// pieces cuts text for streaming, so that hosts and secrets span events as
// they do with a real model.
func pieces(text string) (out []string) {
	for runes := []rune(text); len(runes) > 0; {
		size := min(len(runes), 16)
		out, runes = append(out, string(runes[:size])), runes[size:]
	}
	return out
}
