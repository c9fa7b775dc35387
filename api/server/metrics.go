package server

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/counterfoil/counterfoil/chain"
)

// metrics has no label for members, whose traffic is not each other's business.
type metrics struct {
	handler  http.Handler
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	claims   prometheus.Counter
}

func newMetrics(node *chain.Node) *metrics {
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "foil_api_requests_total", Help: "Requests, by operation and HTTP status.",
		}, []string{"operation", "status"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "foil_api_request_duration_seconds", Help: "Time to answer, long polls and streams included.",
		}, []string{"operation"}),
		claims: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "foil_api_claims_total", Help: "Claims in the batches that this node acknowledged, repeats included.",
		}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.duration, m.claims, nodeCollector{node},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

func (m *metrics) observe(operation string, status int, began time.Time) {
	m.requests.WithLabelValues(operation, strconv.Itoa(max(status, http.StatusOK))).Inc()
	m.duration.WithLabelValues(operation).Observe(time.Since(began).Seconds())
}

// Metrics returns a handler that serves Prometheus metrics to anyone who can
// reach it, for a listener of its own. /v1/metrics serves the same to callers.
func (a *API) Metrics() http.Handler { return a.metrics.handler }

func (a *API) guardedMetrics(context.Context, *call, *none) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		r, w := humago.Unwrap(ctx)
		a.metrics.handler.ServeHTTP(w, r)
	}}, nil
}

// nodeCollector reads the node's status once for each scrape.
type nodeCollector struct{ node *chain.Node }

// Describe sends nothing, because the roster changes which series exist.
func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("foil_"+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	s := c.node.Status()
	gauge("ready", "1 if the node could get a write acknowledged.", oneIf(s.Ready), nil)
	gauge("catching_up", "1 while the node is behind the others.", oneIf(s.CatchingUp), nil)
	gauge("validator", "1 if the node votes.", oneIf(s.Validator), nil)
	gauge("block_height", "Consensus blocks.", float64(s.Height), nil)
	gauge("log_entries", "Entries in the node's log.", float64(s.Size), nil)
	gauge("checkpoint_entries", "Entries under the newest quorum checkpoint.", float64(s.Checkpoint.Size), nil)
	gauge("checkpoint_timestamp_seconds", "When a quorum last signed.", unixSeconds(s.Checkpoint.Time), nil)
	gauge("pool_bytes", "Writes that wait for a block.", float64(s.PoolBytes), nil)
	for _, n := range s.Nodes {
		peer := prometheus.Labels{"node": n.Name}
		gauge("peer_connected", "1 if that node is connected to this one.", oneIf(n.Connected), peer)
		gauge("peer_log_entries", "Entries in that node's log, by its own word.", float64(n.Size), peer)
		gauge("peer_cosignature_timestamp_seconds", "When that node last signed.", unixSeconds(n.Signed), peer)
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func unixSeconds(t time.Time) float64 { return float64(max(t.Unix(), 0)) }
