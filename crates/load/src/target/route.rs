//! Which protocol to speak, and at which path: from the URL, or else from what the server says.

use serde_json::Value;
use tailsight_net::FailureKind;
use tailsight_report::Flag;

use super::probe::Probe;
use super::spec::{Protocol, TargetSpec};
use crate::Error;
use crate::request::messages::ModelName;

pub(super) const KSERVE_MODELS: &str = "/v2/models/";

/// The first whose end fits a path wins. A protocol's first entry is its usual route.
const ROUTES: [(&str, Protocol); 14] = [
    ("/api/chat", Protocol::OllamaChat),
    ("/api/generate", Protocol::OllamaGenerate),
    ("/api/embed", Protocol::OllamaEmbed),
    ("/api/embeddings", Protocol::OllamaEmbed),
    ("/chat/completions", Protocol::Chat),
    ("/completions", Protocol::Completions),
    ("/completion", Protocol::Completions),
    ("/embeddings", Protocol::Embeddings),
    ("/embed", Protocol::Tei),
    ("/embed_all", Protocol::Tei),
    ("/embed_sparse", Protocol::Tei),
    ("/rerank", Protocol::TeiRerank),
    ("/generate_stream", Protocol::Tgi),
    ("/generate", Protocol::Tgi),
];
/// OpenAI's list of models does not say what each is for.
const EMBEDDING_WORDS: [&str; 6] = ["embed", "minilm", "bge-", "e5-", "gte-", "mpnet"];

pub(super) struct Route {
    pub protocol: Protocol,
    pub path: String,
    /// What comes before the protocol's own part of the path.
    pub base: String,
}

impl Route {
    pub(super) async fn find(spec: &TargetSpec, probe: &Probe) -> Result<Route, Error> {
        let path = probe.address.path();
        let trimmed = path.trim_end_matches('/');
        let route = |protocol, base: &str| Route { protocol, path: path.into(), base: base.into() };
        if probe.address.is_grpc() || spec.protocol == Some(Protocol::KserveGrpc) {
            if spec.protocol.is_some_and(|protocol| protocol != Protocol::KserveGrpc) {
                return Err(Error::Usage(
                    "only kserve-grpc is spoken over gRPC. Give an http:// URL".into(),
                ));
            }
            return Ok(route(Protocol::KserveGrpc, ""));
        }
        if let Some((protocol, base)) = named_by(trimmed) {
            // Any service may have a `/generate` or an `/api/chat`, with replies of its own kind.
            let is_standard = matches!(
                protocol,
                Protocol::Chat | Protocol::Completions | Protocol::Embeddings | Protocol::Kserve
            );
            let guess =
                if is_standard || spec.bodies.is_none() { protocol } else { Protocol::Http };
            return Ok(route(spec.protocol.unwrap_or(guess), base));
        }
        let is_root = trimmed.is_empty() || ["/v1", "/v2"].iter().any(|end| trimmed.ends_with(end));
        match spec.protocol {
            Some(protocol) if is_root => Ok(Route::under(trimmed, protocol, spec, path)),
            Some(protocol) => Ok(route(protocol, "")),
            None if spec.bodies.is_some() || spec.method.is_some() => Ok(route(Protocol::Http, "")),
            None if is_root => ask(spec, probe, trimmed).await,
            None if trimmed == "/predict" && tei_route(probe, "").await.is_some() => {
                Ok(route(Protocol::Tei, ""))
            }
            None => Ok(route(Protocol::Http, "")),
        }
    }

    /// The protocol's usual route on the server at `root`.
    fn under(root: &str, protocol: Protocol, spec: &TargetSpec, path: &str) -> Route {
        let bare = without_version(root);
        let base = match protocol {
            Protocol::Chat | Protocol::Completions | Protocol::Embeddings if bare == root => {
                format!("{root}/v1")
            }
            Protocol::Chat | Protocol::Completions | Protocol::Embeddings => root.to_owned(),
            _ => bare.to_owned(),
        };
        let path = match ROUTES.iter().find(|(_, known)| *known == protocol) {
            Some(_) if protocol == Protocol::Tgi && spec.no_stream => format!("{base}/generate"),
            Some((end, _)) => format!("{base}{end}"),
            None => path.to_owned(),
        };
        Route { protocol, path, base }
    }
}

fn without_version(root: &str) -> &str {
    root.strip_suffix("/v1").or(root.strip_suffix("/v2")).unwrap_or(root)
}

fn named_by(path: &str) -> Option<(Protocol, &str)> {
    if let Some((base, rest)) = path.split_once(KSERVE_MODELS) {
        let is_inference = matches!(
            rest.split('/').collect::<Vec<_>>()[..],
            [_] | [_, "infer"] | [_, "versions", _] | [_, "versions", _, "infer"]
        );
        return Some((if is_inference { Protocol::Kserve } else { Protocol::Http }, base));
    }
    ROUTES.iter().find_map(|(end, protocol)| Some((*protocol, path.strip_suffix(end)?)))
}

async fn ask(spec: &TargetSpec, probe: &Probe, root: &str) -> Result<Route, Error> {
    let bare = without_version(root);
    let under = |protocol| Route::under(root, protocol, spec, probe.address.path());
    let is_for_embeddings = |models: &Value, key: &str| {
        let name = spec.model.as_deref().or(models[0][key].as_str()).unwrap_or_default();
        EMBEDDING_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
    };
    let openai = probe.get::<Value>(&format!("{bare}/v1/models")).await;
    match &openai {
        Err(failure) if failure.kind.is_denial() => {
            return Err(probe.failed_to_give("its models", failure, ""));
        }
        Err(failure) if !matches!(failure.kind, FailureKind::Http(_)) => {
            if probe.call::<()>("ServerLive", &ModelName::default()).await.is_ok() {
                return Ok(Route { path: String::new(), ..under(Protocol::KserveGrpc) });
            }
            let remedy = format!("Check the scheme and the port, or give {}", Flag::Protocol);
            return Err(probe.failed_to_give("an HTTP reply", failure, &remedy));
        }
        _ => {}
    }
    let listed = openai.ok().map(|mut it| it.get_mut("data").map(Value::take)).unwrap_or_default();
    let listed = listed.filter(Value::is_array);
    // These two speak OpenAI's protocol too, but give their timings only in their own.
    if !root.ends_with("/v1") {
        if let Some((protocol, end)) = tei_route(probe, bare).await {
            return Ok(Route { path: format!("{bare}{end}"), ..under(protocol) });
        }
        // llama.cpp has answered here as well, though without digests, and SGLang makes one up.
        let is_sglang = listed.as_ref().is_some_and(|models| models[0]["owned_by"] == "sglang");
        let tags = probe.get::<Value>(&format!("{bare}/api/tags")).await.unwrap_or_default();
        if !is_sglang
            && tags["models"][0]["digest"].as_str().is_some_and(|digest| !digest.is_empty())
        {
            let is_embedding = is_for_embeddings(&tags["models"], "name");
            return Ok(under(if is_embedding {
                Protocol::OllamaEmbed
            } else {
                Protocol::OllamaChat
            }));
        }
    }
    if let Some(models) = listed {
        let is_embedding = is_for_embeddings(&models, "id");
        return Ok(under(if is_embedding { Protocol::Embeddings } else { Protocol::Chat }));
    }
    let kserve = probe.get::<Value>(&format!("{bare}/v2")).await.unwrap_or_default();
    Ok(under(if kserve["extensions"].is_array() { Protocol::Kserve } else { Protocol::Http }))
}

/// If the server is TEI, the route for its kind of model.
async fn tei_route(probe: &Probe, base: &str) -> Option<(Protocol, &'static str)> {
    let info = probe.get::<Value>(&format!("{base}/info")).await.ok()?;
    match info["model_type"].as_object()?.keys().next()?.as_str() {
        "embedding" => Some((Protocol::Tei, "/embed")),
        "classifier" => Some((Protocol::Tei, "/predict")),
        "reranker" => Some((Protocol::TeiRerank, "/rerank")),
        _ => None,
    }
}
