package sigv4

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// The key and the signature are those of "post-vanilla" in AWS's test suite.
func TestSignsOnlyWhatWasSigned(t *testing.T) {
	const secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	r.Host = "example.amazonaws.com"
	r.Header.Set("X-Amz-Date", "20150830T123600Z")
	r.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, "+
		"SignedHeaders=host;x-amz-date, Signature=5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b")
	body := []byte("edited")
	s := For(r, nil, secret)
	if s == nil || For(r, body, secret) != nil || For(r, nil, strings.ToLower(secret)) != nil {
		t.Fatal("the wrong signatures hold")
	}
	if s.Sign(r, body); For(r, body, secret) == nil || For(r, nil, secret) != nil {
		t.Error("the new signature does not fit the new body")
	}
}
