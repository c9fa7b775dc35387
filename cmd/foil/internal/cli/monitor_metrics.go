package cli

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/chain/audit"
)

// alarmCodes all have a series from the start, so that a rule on one is never empty.
var alarmCodes = []audit.Code{audit.Fork, audit.Rollback, audit.Stall, audit.BadCheckpoint, audit.BadHashes}

type monitorMetrics struct {
	registry                           *prometheus.Registry
	alarm, up, entries, behind, signed *prometheus.GaugeVec
	raised                             *prometheus.CounterVec
	checked                            prometheus.Gauge
	undelivered                        prometheus.Counter
}

func newMonitorMetrics() *monitorMetrics {
	named := func(name, help string) prometheus.Opts {
		return prometheus.Opts{Name: "foil_monitor_" + name, Help: help}
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts(named(name, help)), append(labels, "node"))
	}
	m := &monitorMetrics{
		registry:    prometheus.NewRegistry(),
		alarm:       gauge("alarm", "1 while the alarm stands.", "code"),
		up:          gauge("up", "1 if the node answered the last check."),
		entries:     gauge("entries", "Size of the node's newest checkpoint."),
		behind:      gauge("behind_entries", "Entries that the node lacks of the largest checkpoint known."),
		signed:      gauge("signed_timestamp_seconds", "When a quorum signed the node's newest checkpoint."),
		raised:      prometheus.NewCounterVec(prometheus.CounterOpts(named("alarms_total", "Alarms raised.")), []string{"code", "node"}),
		checked:     prometheus.NewGauge(prometheus.GaugeOpts(named("checked_timestamp_seconds", "When the last check ended."))),
		undelivered: prometheus.NewCounter(prometheus.CounterOpts(named("webhook_failures_total", "Failed tries to post alarms."))),
	}
	m.registry.MustRegister(m.alarm, m.up, m.entries, m.behind, m.signed, m.raised, m.checked, m.undelivered)
	return m
}

func (m *monitorMetrics) update(statuses []audit.Status, alarms *audit.Alarms, events []audit.Event) {
	oneIf := map[bool]float64{true: 1}
	for _, s := range statuses {
		standing := alarms.Standing(s.Node)
		for _, code := range alarmCodes {
			m.alarm.WithLabelValues(string(code), s.Node).Set(oneIf[standing != nil && standing.Code == code])
			m.raised.WithLabelValues(string(code), s.Node)
		}
		m.up.WithLabelValues(s.Node).Set(oneIf[s.Err == nil])
		if s.Size > 0 {
			m.entries.WithLabelValues(s.Node).Set(float64(s.Size))
			m.behind.WithLabelValues(s.Node).Set(float64(s.Behind))
			m.signed.WithLabelValues(s.Node).Set(float64(s.Signed.Unix()))
		}
	}
	for _, e := range events {
		if e.Event == audit.Raised {
			m.raised.WithLabelValues(string(e.Code), e.Source).Inc()
		}
	}
	m.checked.SetToCurrentTime()
}

// serve asks for no token, so beyond this machine it needs --allow-plain-http.
func (m *monitorMetrics) serve(a *app, address string) (stop func(), err error) {
	listener, err := server.Listen(server.ListenConfig{Address: address, AllowPlainHTTP: a.AllowPlainHTTP})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	go func() {
		if err := listener.Serve(mux); err != nil {
			a.sayf("warning: metrics are no longer served: %v", err)
		}
	}()
	a.sayf("metrics at %s/metrics", listener.URL())
	return func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel() // a scrape under way is not worth waiting for
		_ = listener.Shutdown(ctx)
	}, nil
}
