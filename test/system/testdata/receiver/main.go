// Command receiver is OpenTelemetry's own OTLP receiver, on its usual ports of
// loopback. It prints each batch that it accepts as a line of JSON. It is a
// module of its own, so that rontye does not depend on it.
package main

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
)

func main() {
	ctx, factory := context.Background(), otlpreceiver.NewFactory()
	cfg := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{
		"protocols::grpc::endpoint": "127.0.0.1:4317", "protocols::http::endpoint": "127.0.0.1:4318",
	}).Unmarshal(cfg))
	printer, err := consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		text, err := new(plog.JSONMarshaler).MarshalLogs(logs)
		fmt.Printf("%s\n", text)
		return err
	})
	check(err)
	settings := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	r, err := factory.CreateLogs(ctx, settings, cfg, printer)
	check(err)
	check(r.Start(ctx, componenttest.NewNopHost()))
	log.Print("listening")
	select {}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
