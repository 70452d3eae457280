package jsontree

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// plain is v as encoding/json would give it.
func plain(v Value) any {
	switch {
	case v.IsString():
		return v.Str()
	case v.IsArray():
		list := []any{}
		for _, item := range v.Items() {
			list = append(list, plain(item))
		}
		return list
	case v.IsObject():
		object := map[string]any{}
		for key := range v.Members() {
			object[key.Str()] = plain(v.Get(key.Str()))
		}
		return object
	}
	var scalar any
	_ = json.Unmarshal(v.Raw(), &scalar)
	return scalar
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		` {"a":[1,-2e+3,null,true,{}],"\u0061":"\\","":[[]]} `, `"\ud83d\ude00\ud83d \"\\\/\b\f\n\r\t\u0000"`, `{"a":}`, `[1,]`, `"\`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := Parse([]byte(text))
		got := plain(v)
		var want any
		if json.Unmarshal([]byte(text), &want) != nil || !utf8.ValidString(text) || errors.Is(err, ErrDepth) {
			return
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, %v; want %#v", got, err, want)
		}
		if end := new(Ender).Scan(v.Raw()); (v.IsObject() || v.IsArray()) && end != len(v.Raw()) {
			t.Fatalf("ends at %d", end)
		}
		s := v.Str()
		for at := range s {
			var edited string
			err := json.Unmarshal(Apply([]byte(text), v.Within([]Edit{{at, len(s), "\"\n"}})), &edited)
			if err != nil || edited != s[:at]+"\"\n" {
				t.Fatalf("edit at %d gave %q, %v", at, edited, err)
			}
		}
	})
}

func TestLimits(t *testing.T) {
	for text, want := range map[string]error{
		strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth): nil,
		strings.Repeat("[", MaxDepth+1):                               ErrDepth,
		"[" + strings.Repeat("0,", MaxValues) + "0]":                  ErrSize,
		"{} {}": ErrSyntax,
	} {
		if _, err := Parse([]byte(text)); !errors.Is(err, want) {
			t.Errorf("%.10s: got %v, want %v", text, err, want)
		}
	}
}
