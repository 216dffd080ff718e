//! The bodies of the protocols that take text.

use serde_json::{Map, Value, json};

use super::probe::Probe;
use super::route::Route;
use super::spec::{Protocol, TargetSpec};
use crate::Error;
use crate::request::template::Template;

const TEXT: &str = "{{text}}";
const OUTPUT_TOKENS: &str = "{{output_tokens}}";
/// As they name themselves in `owned_by`. Other servers refuse a member that they do not know.
const TAKE_IGNORE_EOS: [&str; 3] = ["vllm", "llamacpp", "sglang"];

/// With the name of the model, where the protocol has one.
pub(super) async fn template(
    spec: &TargetSpec,
    route: &Route,
    probe: &Probe,
) -> Result<(Template, Option<String>), Error> {
    let (model, owner) = model_and_owner(spec, route, probe).await?;
    let (stream, messages) = (!spec.no_stream, json!([{"role": "user", "content": TEXT}]));
    let options = json!({"num_predict": OUTPUT_TOKENS});
    let mut body = match route.protocol {
        Protocol::Chat => json!({"messages": messages}),
        Protocol::Completions => json!({"prompt": TEXT}),
        Protocol::OllamaEmbed if route.path.ends_with("/embeddings") => json!({"prompt": TEXT}),
        Protocol::Embeddings | Protocol::OllamaEmbed => json!({"input": TEXT}),
        Protocol::OllamaChat => json!({"messages": messages, "stream": stream, "options": options}),
        Protocol::OllamaGenerate => json!({"prompt": TEXT, "stream": stream, "options": options}),
        Protocol::TeiRerank => json!({"query": "what is this about", "texts": [TEXT]}),
        Protocol::Tgi => {
            json!({"inputs": TEXT, "parameters": {"max_new_tokens": OUTPUT_TOKENS, "details": true}})
        }
        _ => json!({"inputs": TEXT}),
    };
    if matches!(route.protocol, Protocol::Chat | Protocol::Completions) {
        let is_openais = route.protocol == Protocol::Chat
            && model.as_deref().is_some_and(is_openai_model)
            && !spec.extra.contains_key("max_tokens");
        let limit = if is_openais { "max_completion_tokens" } else { "max_tokens" };
        (body[limit], body["stream"]) = (OUTPUT_TOKENS.into(), stream.into());
        if stream {
            body["stream_options"] = json!({"include_usage": true});
        }
        if TAKE_IGNORE_EOS.contains(&&*owner) {
            body["ignore_eos"] = true.into();
        }
    }
    if let Some(model) = &model {
        body["model"] = model.as_str().into();
    }
    if let Some(members) = body.as_object_mut() {
        merge(members, &spec.extra);
    }
    Ok((Template::of_object(&body, owner == "vllm"), model))
}

/// Such as `gpt-5` or `openai/o3`. The newer ones refuse `max_tokens`, and some other servers
/// ignore its successor, which would leave their replies unbounded.
fn is_openai_model(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name);
    let version = name.strip_prefix("gpt-").or(name.strip_prefix('o'));
    version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
}

async fn model_and_owner(
    spec: &TargetSpec,
    route: &Route,
    probe: &Probe,
) -> Result<(Option<String>, String), Error> {
    let (end, list, key) = match route.protocol {
        Protocol::Chat | Protocol::Completions | Protocol::Embeddings => ("/models", "data", "id"),
        Protocol::OllamaChat | Protocol::OllamaGenerate | Protocol::OllamaEmbed => {
            ("/api/tags", "models", "name")
        }
        _ => return Ok((None, String::new())),
    };
    // A server with one model often has no list, and needs no name.
    let reply = probe.get::<Value>(&format!("{}{end}", route.base)).await.unwrap_or_default();
    let models = reply[list].as_array().map_or(&[][..], Vec::as_slice);
    let names: Vec<_> = models.iter().filter_map(|it| Some(it[key].as_str()?.to_owned())).collect();
    let model = match &spec.model {
        None if !names.is_empty() => Some(probe.only_model(names)?),
        named => named.clone(),
    };
    let chosen = models.iter().find(|it| it[key].as_str() == model.as_deref()).or(models.first());
    Ok((model, chosen.and_then(|it| it["owned_by"].as_str()).unwrap_or_default().to_owned()))
}

/// As a JSON merge patch: objects merge, and `null` removes.
fn merge(members: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (members.get_mut(key), value) {
            (_, Value::Null) => drop(members.remove(key)),
            (Some(Value::Object(inner)), Value::Object(patch)) => merge(inner, patch),
            _ => drop(members.insert(key.clone(), value.clone())),
        }
    }
}
