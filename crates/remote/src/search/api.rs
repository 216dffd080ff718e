//! What Jaeger's and Tempo's query APIs have in common.

use std::ops::Range;

use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};

use super::hit::Hit;
use super::{jaeger, tempo};
use crate::Error;
use crate::caller::Caller;

pub struct Api {
    pub(super) caller: Caller,
    pub(super) backend: Backend,
}

pub(super) enum Backend {
    Jaeger(jaeger::Jaeger),
    Tempo,
}

impl Api {
    pub(crate) async fn recognise(caller: Caller) -> Option<Api> {
        let backend = match jaeger::Jaeger::recognise(&caller).await {
            Some(jaeger) => Backend::Jaeger(jaeger),
            None => tempo::answers(&caller).await.then_some(Backend::Tempo)?,
        };
        Some(Api { caller, backend })
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.backend {
            Backend::Jaeger(_) => "Jaeger",
            Backend::Tempo => "Tempo",
        }
    }

    /// No search may reach past it.
    pub(super) fn horizon(&self) -> Nanos {
        match self.backend {
            Backend::Jaeger(_) => Nanos::MAX,
            Backend::Tempo => tempo::horizon(),
        }
    }

    /// The finest step of a search's times.
    pub(super) fn tick(&self) -> Nanos {
        match self.backend {
            Backend::Jaeger(_) => MILLISECOND,
            Backend::Tempo => SECOND,
        }
    }

    pub(super) async fn search(
        &self,
        service: Option<&str>,
        window: &Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<Hit>, Error> {
        match &self.backend {
            Backend::Jaeger(jaeger) => {
                jaeger.search(&self.caller, service.unwrap_or_default(), window, limit).await
            }
            Backend::Tempo => tempo::search(&self.caller, service, window, limit).await,
        }
    }

    /// `None` if the store does not have it. It starts in `window`.
    pub(super) async fn trace(
        &self,
        id: u128,
        window: &Range<Nanos>,
    ) -> Result<Option<Hit>, Error> {
        match &self.backend {
            Backend::Jaeger(jaeger) => jaeger.trace(&self.caller, id).await,
            Backend::Tempo => tempo::trace(&self.caller, id, window).await,
        }
    }
}
