//! Learns a KServe model's inputs from its server, over either transport.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use tailsight_report::Flag;

use super::probe::Probe;
use super::route::{KSERVE_MODELS, Route};
use super::spec::{Protocol, Shape, TargetSpec};
use crate::Error;
use crate::request::kserve::{Encoding, Inference};
use crate::request::messages::{
    ModelConfig, ModelConfigResponse, ModelIndex, ModelMetadata, ModelName, RepositoryIndex,
};
use crate::request::tensor::Tensor;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Also points `route` at the model.
pub(super) async fn choose_model(
    spec: &TargetSpec,
    route: &mut Route,
    probe: &Probe,
) -> Result<ModelName, Error> {
    let is_grpc = route.protocol == Protocol::KserveGrpc;
    let in_path = match route.path.split_once(KSERVE_MODELS) {
        Some((_, rest)) => rest,
        None if is_grpc => &route.path,
        None => "",
    };
    let parts: Vec<_> = in_path.trim_matches('/').split('/').collect();
    let version = if let [_, "versions", version, ..] = parts[..] { version } else { "" };
    let name = match (&spec.model, parts[0]) {
        (Some(name), _) => name.clone(),
        (None, "") => probe.only_model(ready_models(route, probe).await?)?,
        (None, name) => percent_decode_str(name).decode_utf8_lossy().into_owned(),
    };
    let model = ModelName { name, version: version.to_owned() };
    route.path = match is_grpc {
        true => format!("/{}", model_path(&model)),
        false => format!("{}{KSERVE_MODELS}{}/infer", route.base, model_path(&model)),
    };
    Ok(model)
}

fn model_path(model: &ModelName) -> String {
    let name = utf8_percent_encode(&model.name, RESERVED);
    match &*model.version {
        "" => name.to_string(),
        version => format!("{name}/versions/{version}"),
    }
}

async fn ready_models(route: &Route, probe: &Probe) -> Result<Vec<String>, Error> {
    let models: Result<Vec<ModelIndex>, _> = match route.protocol {
        Protocol::KserveGrpc => {
            probe.call::<RepositoryIndex>("RepositoryIndex", &()).await.map(|index| index.models)
        }
        _ => probe.ask("POST", &format!("{}/v2/repository/index", route.base), b"{}").await,
    };
    let remedy = format!("Name one with {}", Flag::Model);
    let models = models.map_err(|it| probe.failed_to_give("its models", &it, &remedy))?;
    Ok(models.into_iter().filter(|it| it.state == "READY").map(|it| it.name).collect())
}

pub(super) async fn inference(
    spec: &TargetSpec,
    route: &Route,
    probe: &Probe,
    model: ModelName,
) -> Result<Inference, Error> {
    // Only Triton has the configuration.
    let (metadata, config, encoding) = if route.protocol == Protocol::KserveGrpc {
        let config = probe.call::<ModelConfigResponse>("ModelConfig", &model).await;
        let config = config.ok().and_then(|response| response.config);
        (probe.call("ModelMetadata", &model).await, config, Encoding::Grpc)
    } else {
        let path = route.path.strip_suffix("/infer").unwrap_or(&route.path);
        let server = probe.get::<Value>(&format!("{}/v2", route.base)).await.unwrap_or_default();
        let mut extensions = server["extensions"].as_array().into_iter().flatten();
        let is_binary = extensions.any(|name| name == "binary_tensor_data");
        let encoding = if is_binary { Encoding::Binary } else { Encoding::Json };
        (probe.get(path).await, probe.get(&format!("{path}/config")).await.ok(), encoding)
    };
    let metadata = metadata.map_err(|failure| {
        let what = format!("the metadata of the model {}", model.name);
        probe.failed_to_give(&what, &failure, "Check the model's name, and that it is loaded")
    })?;
    let inputs = inputs(metadata, config, &spec.shapes).map_err(|reason| {
        Error::Usage(format!("cannot call the model {}: {reason}", model.name))
    })?;
    let parameters = spec.extra.clone();
    Ok(Inference { encoding, model: model.name, version: model.version, inputs, parameters })
}

fn inputs(
    ModelMetadata { mut inputs }: ModelMetadata,
    config: Option<ModelConfig>,
    shapes: &[Shape],
) -> Result<Vec<Tensor>, String> {
    let names: Vec<&str> = inputs.iter().map(|input| &*input.name).collect();
    if names.is_empty() {
        return Err(format!("its metadata lists no input. Give {}", Flag::Body));
    }
    if let Some(shape) = shapes.iter().find(|shape| !names.contains(&&*shape.input)) {
        return Err(format!(
            "it has no input {}. Give {} one of {}",
            shape.input,
            Flag::Shape,
            names.join(", ")
        ));
    }
    let shape_of = |name: &str| shapes.iter().find(|shape| shape.input == name);
    let is_optional = |name: &str| {
        config.iter().flat_map(|it| &it.input).any(|input| input.optional && input.name == name)
    };
    if !inputs.iter().all(|input| is_optional(&input.name)) {
        inputs.retain(|input| !is_optional(&input.name) || shape_of(&input.name).is_some());
    }
    for input in &mut inputs {
        let has_batches = config.as_ref().map_or(input.shape.len() > 1, |it| it.max_batch_size > 0);
        if let Some(shape) = shape_of(&input.name) {
            input.shape = shape.dimensions.iter().map(|&size| size.into()).collect();
        } else if let (true, Some(batch @ -1)) = (has_batches, input.shape.first_mut()) {
            *batch = 1;
        }
    }
    inputs.into_iter().map(Tensor::new).collect()
}
