//! What an empty server shows: how to send it data.

use maud::html;
use tailsight_report::html::markup::{join, text};
use tailsight_report::html::{Html, card};

use crate::app::App;

pub(super) fn render(app: &App) -> Html {
    if let Some(server) = &app.table {
        let content = html! {
            p {
                "The table at " (text(server)) " is empty. "
                "Point the OpenTelemetry Collector's ClickHouse exporter at it."
            }
        };
        return card("welcome", "No traces yet", "The page renews itself.", content);
    }
    let url = &app.url;
    let with_token = |line: &'static str| if app.needs_token { line } else { "" };
    let ways = [
        (
            "An OpenTelemetry SDK",
            format!(
                "export OTEL_EXPORTER_OTLP_ENDPOINT={url}\nexport OTEL_SERVICE_NAME=my-service{}",
                with_token("\nexport OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20TOKEN")
            ),
        ),
        (
            "An OpenTelemetry Collector",
            format!(
                "exporters:\n  otlphttp/tailsight:\n    endpoint: {url}{}",
                with_token("\n    headers: {authorization: Bearer TOKEN}")
            ),
        ),
        (
            "Triton",
            format!(
                "tritonserver --trace-config mode=opentelemetry \\\n  \
                 --trace-config opentelemetry,url={url}/v1/traces \\\n  \
                 --trace-config level=TIMESTAMPS --trace-config rate=1"
            ),
        ),
        ("vLLM", format!("vllm serve MODEL --otlp-traces-endpoint {url}")),
        (
            "A recording of OTLP JSON, a request a line",
            format!(
                "while read -r line || [ -n \"$line\" ]; do\n  \
                 printf %s \"$line\" | curl {url}/v1/traces \\\n    \
                 -H 'Content-Type: application/json'{} --data-binary @-\ndone < traces.jsonl",
                with_token(" -H 'Authorization: Bearer TOKEN'")
            ),
        ),
        (
            "Metrics and trace files, which this server fetches",
            "tailsight serve --scrape http://localhost:8002/metrics \\\n  \
             --triton-traces /var/log/triton/trace.json"
                .to_owned(),
        ),
    ];
    let way = |(title, lines): &(&str, String)| {
        html! { div { h3 { (title) } pre { @for line in lines.lines() { (text(line)) "\n" } } } }
    };
    let caption = "It takes OTLP over HTTP and gRPC at this address. The page renews itself.";
    card("welcome", "No traces yet. Send some", caption, join(ways.iter().map(way)))
}
