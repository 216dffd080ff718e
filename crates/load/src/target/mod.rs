//! A server, and the way to call it.

mod answers;
mod kserve;
mod probe;
mod prompts;
mod route;
mod settings;
mod spec;

use std::path::Path;
use std::sync::Arc;

use serde::de::IgnoredAny;
use tailsight_net::reply::Reading;
use tailsight_net::{Access, Address, Connector, grpc, http1, parse_header};
use tailsight_report::Flag;

pub use self::answers::is_listening;
use self::probe::Probe;
use self::route::Route;
pub(crate) use self::settings::Settings;
pub use self::spec::{Bodies, Protocol, Shape, TargetSpec};
use crate::request::kserve::Encoding;
use crate::request::messages::SERVICE;
use crate::request::template::Template;
use crate::request::{Body, Head, RequestBuilder};
use crate::{Error, files};

/// Cheap to clone, and good for any number of runs.
#[derive(Clone)]
pub struct Target {
    url: String,
    name: String,
    protocol: Protocol,
    model: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) address: Address,
    pub(crate) connector: Connector,
    pub(crate) builder: Arc<RequestBuilder>,
}

impl Target {
    /// Connects, and asks the server what it serves. It sends no inference request.
    pub fn discover(spec: &TargetSpec) -> Result<Target, Error> {
        let address = address(spec)?;
        let own_body = spec.bodies.as_ref().map(read_bodies).transpose()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::Setup)?;
        let target = runtime.block_on(async {
            let is_grpc = address.is_grpc() || spec.protocol == Some(Protocol::KserveGrpc);
            let connector = Connector::resolve(&address, is_grpc).await?;
            Target::new(spec, Probe { address, connector }, own_body).await
        });
        // A name lookup that hangs would otherwise hold up the error.
        runtime.shutdown_background();
        target
    }

    async fn new(spec: &TargetSpec, probe: Probe, own_body: Option<Body>) -> Result<Target, Error> {
        let mut route = Route::find(spec, &probe).await?;
        check_flags(spec, route.protocol)?;
        let (body, model) = match (route.protocol, own_body) {
            (Protocol::Kserve | Protocol::KserveGrpc, own_body) => {
                let model = kserve::choose_model(spec, &mut route, &probe).await?;
                let name = Some(model.name.clone());
                match own_body {
                    Some(body) => (body, name),
                    None => {
                        (Body::Tensors(kserve::inference(spec, &route, &probe, model).await?), name)
                    }
                }
            }
            (_, Some(body)) => (body, None),
            (Protocol::Http, None) => (Body::Lines(vec![Vec::new()]), None),
            (_, None) => {
                let (template, model) = prompts::template(spec, &route, &probe).await?;
                (Body::Template(template), model)
            }
        };
        let settings = match route.protocol {
            Protocol::Chat | Protocol::Completions => settings::ask(&probe, &route.base).await,
            _ => Settings::new(),
        };
        let Probe { address, connector } = probe;
        let (name, head) = match (route.protocol, &model) {
            (Protocol::KserveGrpc, Some(model)) => {
                let head = Box::new(grpc::head(&address, &format!("{SERVICE}/ModelInfer"))?);
                (format!("ModelInfer {model}"), Head::Grpc(head))
            }
            _ => http_head(spec, &address, &route, &body)?,
        };
        Ok(Target {
            url: address.name_of(&route.path),
            name,
            protocol: route.protocol,
            model,
            settings,
            builder: Arc::new(RequestBuilder { head, body, headers: address.headers().clone() }),
            address,
            connector,
        })
    }

    /// Of the route that is called, without credentials and query: safe to show and to store.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What its requests are called in a report, such as `POST /v1/embeddings`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub(crate) fn reading(&self) -> Reading {
        match self.protocol {
            Protocol::Kserve | Protocol::KserveGrpc => Reading::Tensors,
            Protocol::Http => Reading::Anything,
            _ => Reading::Tokens,
        }
    }
}

fn address(spec: &TargetSpec) -> Result<Address, tailsight_net::Error> {
    let asks_for_compression = |line: &String| {
        parse_header(line)
            .is_ok_and(|(name, value)| name == "accept-encoding" && value != "identity")
    };
    if let Some(idx) = spec.headers.iter().position(asks_for_compression) {
        let reason = "asks for compressed replies, in which no token can be seen. Leave it out";
        return Err(tailsight_net::Error::bad_header(idx, reason));
    }
    Address::http_or_grpc(&spec.url, &Access::new(&spec.headers, spec.ca_file.as_deref())?)
}

/// A flag that would do nothing is refused, lest the user believe that it did.
fn check_flags(spec: &TargetSpec, protocol: Protocol) -> Result<(), Error> {
    let is_kserve = matches!(protocol, Protocol::Kserve | Protocol::KserveGrpc);
    let [body, bodies, method] = [Flag::Body, Flag::Bodies, Flag::Method];
    let [model, no_stream, shape] = [Flag::Model, Flag::NoStream, Flag::Shape];
    Err(Error::Usage(match protocol {
        Protocol::KserveGrpc if spec.bodies.is_some() || spec.method.is_some() => {
            format!("{body}, {bodies} and {method} are for HTTP. Give the server's HTTP address")
        }
        _ if !is_kserve && !spec.shapes.is_empty() => format!(
            "{shape} is for KServe models. Give a URL such as http://localhost:8000/v2/models/NAME"
        ),
        _ if !is_kserve && spec.bodies.is_some() && (spec.model.is_some() || spec.no_stream) => {
            format!("{model} and {no_stream} do not change a body of your own. Write them into it")
        }
        Protocol::Http if spec.model.is_some() || spec.no_stream || !spec.extra.is_empty() => {
            let flag = Flag::Protocol;
            format!("the server's protocol was not recognised. Name it with {flag}, or give {body}")
        }
        _ => return Ok(()),
    }))
}

/// With the name of its requests.
fn http_head(
    spec: &TargetSpec,
    address: &Address,
    route: &Route,
    body: &Body,
) -> Result<(String, Head), Error> {
    let has_body = spec.bodies.is_some() || route.protocol != Protocol::Http;
    let method = spec.method.as_deref().unwrap_or(if has_body { "POST" } else { "GET" });
    let method = method.to_ascii_uppercase();
    if method.parse::<http::Method>().is_err() {
        return Err(Error::Usage(format!("{} must be one word, such as PUT", Flag::Method)));
    }
    let media = match body {
        Body::Tensors(it) if it.encoding == Encoding::Binary => "application/octet-stream",
        _ => "application/json",
    };
    let content_type = has_body.then_some(("content-type", media));
    let head = http1::head(address, &method, &route.path, content_type.as_slice());
    Ok((format!("{method} {}", route.path), Head::Http(head)))
}

fn read_bodies(bodies: &Bodies) -> Result<Body, Error> {
    let text = match bodies {
        Bodies::Lines(path) => return read_lines(path).map(Body::Lines),
        Bodies::Template(text) => text.clone().into_bytes(),
        Bodies::TemplateFile(path) => files::read(path)?,
    };
    match Template::parse(&text) {
        // An image may hold any bytes.
        (_, Some(unknown)) if str::from_utf8(&text).is_ok() => Err(Error::Usage(format!(
            "{} has the unknown placeholder {{{{{unknown}}}}}. Use {}, or send the body as it \
             is with {}",
            Flag::Body,
            Template::placeholders(),
            Flag::Bodies
        ))),
        (template, _) => Ok(Body::Template(template)),
    }
}

/// A run that left a body out would not be the run asked for, so a bad line is an error.
fn read_lines(path: &Path) -> Result<Vec<Vec<u8>>, Error> {
    let text = files::read(path)?;
    let body = |(nth, line): (usize, &[u8])| match serde_json::from_slice::<IgnoredAny>(line) {
        Ok(_) => Ok(line.to_vec()),
        Err(error) => Err(Error::BadFile {
            path: path.to_owned(),
            message: format!(
                "line {nth}, column {}: not valid JSON. Put one whole body on each line, or give a \
                 single body with {} @FILE",
                error.column(),
                Flag::Body
            ),
        }),
    };
    files::lines(&text).map(body).collect()
}
