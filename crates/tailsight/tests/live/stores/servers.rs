//! Starts, on loopback, the stores that `.ci/install-stores` installs.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::rows::{otel_row, texts};
use crate::client::{get, post};
use crate::process::Process;
use crate::servers::{free_addresses, installed};
use crate::support::spans::{Span, zipkin};
use crate::support::{Folder, items, repository};

const OTEL_TRACES: &str = include_str!("../../servers/otel_traces.sql");
const FLEET: &str = include_str!("../../servers/fleet.sql");

#[track_caller]
pub fn query(url: &str, headers: &[(&str, &str)], sql: &str) -> Vec<u8> {
    let reply = post(url, headers, sql);
    assert_eq!(reply.status, 200, "{}", String::from_utf8_lossy(&reply.body));
    reply.body
}

pub fn json_rows(rows: impl Iterator<Item = Value>) -> String {
    rows.map(|row| format!("{row}\n")).collect()
}

/// The current ClickHouse engine.
pub struct Chdb {
    pub url: String,
    authorization: &'static str,
    pub process: Process,
    _data: Folder,
}

impl Chdb {
    /// With the table `default.otel_traces`.
    pub fn start() -> Chdb {
        Chdb::start_with("", "")
    }

    pub fn with_login() -> Chdb {
        Chdb::start_with("reader:hunter2-secret", "Basic cmVhZGVyOmh1bnRlcjItc2VjcmV0")
    }

    fn start_with(login: &str, authorization: &'static str) -> Chdb {
        let (data, [address]) = (Folder::with(&[]), free_addresses());
        let mut command = Command::new(installed("chdb/bin/python"));
        command.arg(repository().join("crates/tailsight/tests/servers/chdb_http.py"));
        command
            .args([&data.path("db"), address.split_once(':').unwrap().1])
            .env("CHDB_LOGIN", login);
        let (mut process, url) = (Process::start(&mut command), format!("http://{address}"));
        process.wait_until(|_| get(&format!("{url}/ping")).is_some());
        let chdb = Chdb { url, authorization, process, _data: data };
        chdb.create("default.otel_traces");
        chdb
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<u8> {
        query(&self.url, &[("authorization", self.authorization)], sql)
    }

    pub fn create(&self, table: &str) {
        self.run(&OTEL_TRACES.replace("{table}", table));
    }

    pub fn insert(&self, table: &str, spans: &[Span], is_old: bool) {
        let rows = json_rows(spans.iter().map(|span| otel_row(span, is_old)));
        self.run(&format!("INSERT INTO {table} FORMAT JSONEachRow\n{rows}"));
    }

    /// Requests whose cause is padding, to `otel_traces`.
    pub fn insert_fleet(&self, requests: u64, pods: u64) {
        let sql = FLEET.replace("{table}", "otel_traces").replace("{first}", "0");
        self.run(
            &sql.replace("{requests}", &requests.to_string()).replace("{pods}", &pods.to_string()),
        );
    }

    pub fn write_parquet(&self, select: &str, path: &str, codec: &str) {
        self.run(&format!(
            "INSERT INTO FUNCTION file('{path}', Parquet) SETTINGS output_format_parquet_row_group_size = 2500, \
             output_format_parquet_compression_method = '{codec}' {select}"
        ));
    }
}

/// Two ClickHouse servers that are the cluster `two`. The first has a read-only user `reader`, and
/// a user `lenient` whose queries skip a shard that is down.
pub struct Shards {
    pub urls: [String; 2],
    pub native_addresses: [String; 2],
    processes: [Process; 2],
    _data: Folder,
}

impl Shards {
    pub fn start() -> Shards {
        let (data, [http_0, http_1, native_0, native_1]) = (Folder::with(&[]), free_addresses());
        let (http, native_addresses) = ([http_0, http_1], [native_0, native_1]);
        let port = |address: &String| address.split_once(':').unwrap().1.to_owned();
        let shard = |address| {
            format!(
                "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>",
                port(address)
            )
        };
        let user = |name| {
            format!(
                "<{name}><password/><networks><ip>127.0.0.1</ip></networks><profile>{name}</profile>\
                 <quota>default</quota></{name}>"
            )
        };
        let mut processes = [0, 1].map(|nth| {
            let (config, path) = (data.path(&format!("{nth}.xml")), data.path(&nth.to_string()));
            let text = format!(
                "<yandex><logger><level>warning</level><console>1</console></logger>\
                 <listen_host>127.0.0.1</listen_host><http_port>{}</http_port><tcp_port>{}</tcp_port>\
                 <path>{path}/</path><mark_cache_size>5368709120</mark_cache_size>\
                 <profiles><default/><reader><readonly>1</readonly></reader>\
                 <lenient><skip_unavailable_shards>1</skip_unavailable_shards></lenient></profiles>\
                 <quotas><default/></quotas><users>{}</users>\
                 <remote_servers><two>{}</two></remote_servers></yandex>",
                port(&http[nth]),
                port(&native_addresses[nth]),
                ["default", "reader", "lenient"].map(user).concat(),
                native_addresses.each_ref().map(shard).concat(),
            );
            std::fs::write(&config, text).unwrap();
            let libraries = ["usr/lib", "lib"].map(|it| installed(&format!("clickhouse/files/{it}/x86_64-linux-gnu")));
            let mut command = Command::new(installed("clickhouse/files/usr/sbin/clickhouse-server"));
            command.env("LD_LIBRARY_PATH", libraries.join(":")).arg(format!("--config-file={config}"));
            Process::start(&mut command)
        });
        let urls = http.map(|address| format!("http://{address}"));
        for (process, url) in processes.iter_mut().zip(&urls) {
            process.wait_until(|_| get(&format!("{url}/ping")).is_some());
        }
        Shards { urls, native_addresses, processes, _data: data }
    }

    pub fn freeze_second(&self) {
        self.processes[1].signal(Signal::STOP);
    }

    pub fn stop_second(&mut self) {
        self.processes[1].stop(Signal::KILL);
    }
}

pub struct Jaeger {
    pub url: String,
    _process: Process,
}

impl Jaeger {
    /// This version takes spans in Zipkin's format, not as OTLP.
    pub fn start_with(spans: &[Span]) -> Jaeger {
        let flags = [
            "query.http-server.host-port",
            "collector.zipkin.host-port",
            "query.grpc-server.host-port",
            "collector.http-server.host-port",
            "collector.grpc-server.host-port",
            "admin.http.host-port",
            "http-server.host-port",
        ];
        let addresses: [String; 7] = free_addresses();
        let mut command = Command::new(installed("jaeger/bin/jaeger-all-in-one"));
        command.env("JAEGER_DISABLED", "true").arg("--collector.queue-size=100000");
        command.args(
            flags.iter().zip(&addresses).map(|(flag, address)| format!("--{flag}={address}")),
        );
        for agent in ["jaeger-compact", "jaeger-binary", "zipkin-compact"] {
            command.arg(format!("--processor.{agent}.server-host-port=127.0.0.1:0"));
        }
        let [url, intake] = [0, 1].map(|nth| format!("http://{}", addresses[nth]));
        let mut process = Process::start(&mut command);
        process.wait_until(|_| [&url, &intake].iter().all(|url| get(url).is_some()));

        let mut written: Vec<Value> = serde_json::from_str(&zipkin(spans)).unwrap();
        written.iter_mut().zip(spans).for_each(|(it, span)| it["tags"] = texts(span).into());
        let json = [("content-type", "application/json")];
        let reply =
            post(&format!("{intake}/api/v2/spans"), &json, Value::from(written).to_string());
        assert_eq!(reply.status, 202, "{}", String::from_utf8_lossy(&reply.body));
        let services: BTreeSet<&str> = spans.iter().map(|span| span.service.as_str()).collect();
        let stored = |service: &&str| {
            let search = [("service", *service), ("start", "1"), ("limit", "100000")];
            let search = reqwest::Url::parse_with_params(&format!("{url}/api/traces"), search);
            let reply = get(search.unwrap().as_str()).unwrap().json();
            let traces = reply["data"].as_array().into_iter().flatten();
            traces.map(|trace| items(&trace["spans"]).len()).sum::<usize>()
        };
        process.wait_until(|_| services.iter().map(stored).sum::<usize>() == spans.len());
        Jaeger { url, _process: process }
    }
}
