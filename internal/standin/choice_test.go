package standin

import "testing"

func TestChoicesStay(t *testing.T) {
	for line, stays := range map[string]bool{
		"REGION=eu-west-1": true, "GCP_LOCATION=us-central1": true, "TZ=Europe/Berlin": true, "LANG=en_GB.UTF-8": true,
		"OPENAI_MODEL=gpt-4o-mini": true, "API_VERSION=2024-10-21": true,
		"REGION=" + made(1, 20): false, "DB_PASSWORD=eu-west-1": false, "BUCKET=acme-assets": false,
	} {
		if out := bare(t).Copy(Dotenv, ".env", []byte(line+"\n"), nil); (out == nil) != stays {
			t.Errorf("%s gave %q", line, out)
		}
	}
}
