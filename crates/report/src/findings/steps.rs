//! What a profile shows of a cause, and how to take one.

use super::CauseId;
use crate::number::{duration, figure};

#[derive(Clone, Debug, PartialEq)]
pub struct StepLoss {
    pub cause: CauseId,
    /// Beyond what typical steps lose, where those are compared.
    pub ms: f64,
    /// The operator, kernel, call or function with most of it.
    pub place: Option<String>,
    pub detail: LossDetail,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LossDetail {
    None,
    /// The time and the calls of the place: in these steps, and in typical ones.
    Against {
        ms: [f64; 2],
        calls: [f64; 2],
    },
    /// Several operators that typical steps do not run. The place is the longest, and took so long.
    Path {
        operators: usize,
        longest_ms: f64,
    },
    /// How many pieces of work the device was given, and their mean length.
    Launches {
        count: f64,
        mean_ms: f64,
    },
    /// The rank that the others waited for.
    Late(String),
    /// The elements of the input: in these steps, and in typical ones.
    Size([f64; 2]),
}

impl StepLoss {
    pub(crate) fn sentence(&self, who: &str) -> String {
        let (lost, place) = (
            duration(self.ms),
            self.place.as_deref().unwrap_or("code that the profile does not name"),
        );
        let most =
            self.place.as_ref().map(|it| format!(", the largest part in {it}")).unwrap_or_default();
        match (self.cause, &self.detail) {
            (_, LossDetail::Late(rank)) => {
                format!("{who} waited {lost} in collectives for {rank}, which came to them last.")
            }
            (_, LossDetail::Size([own, usual])) => format!(
                "{who} gave the model an input of about {} elements, against {} usually, which cost {lost}{most}.",
                figure(*own),
                figure(*usual)
            ),
            (CauseId::HostBound, LossDetail::Against { ms, .. }) => {
                format!("{who} spent {} in {place}, outside any operator.", duration(ms[0]))
            }
            (_, LossDetail::Path { operators, longest_ms }) => format!(
                "{who} spent {lost} in {operators} operators that typical steps do not run. The longest is {place}, with {}.",
                duration(*longest_ms)
            ),
            (_, LossDetail::Against { calls: [_, ..0.05], .. }) => {
                format!("{who} spent {lost} in {place}, which typical steps do not run.")
            }
            (_, LossDetail::Against { ms, calls }) => {
                let [own, usual] = ms.map(duration);
                let [more, fewer] = calls.map(|it| figure(it).trim_end_matches(".0").to_owned());
                let how = if calls[0] > 1.2 * calls[1] {
                    format!("It ran {more} times, against {fewer}")
                } else {
                    "It ran no more often".to_owned()
                };
                format!(
                    "{who} spent {own} in {place}, against {usual} in typical steps of like size. {how}."
                )
            }
            (_, LossDetail::Launches { count, mean_ms }) => format!(
                "{who} waited {lost} for the host to prepare and launch {} pieces of work, which took {} each.",
                figure(*count).trim_end_matches(".0"),
                duration(*mean_ms)
            ),
            (CauseId::HostBound, _) => {
                format!("{who} left the device idle for {lost} while the host worked{most}.")
            }
            (CauseId::DeviceSync, _) => format!(
                "{who} lost {lost} because the host waited for the device, which then had nothing to run. The longest wait was in {place}."
            ),
            (CauseId::MemoryCopy, _) => {
                format!("{who} spent {lost} on copies that no compute hid{most}.")
            }
            (CauseId::Communication, _) => {
                format!("{who} spent {lost} in collectives that no compute hid{most}.")
            }
            (CauseId::Compilation, _) => {
                format!("{who} waited {lost} while code was compiled or loaded{most}.")
            }
            (CauseId::MemoryPressure, _) => {
                format!("{who} waited {lost} while device memory was allocated or freed{most}.")
            }
            _ => format!(
                "{who} spent {lost} more than typical steps outside any operator. A profile with stacks would say where."
            ),
        }
    }

    /// Losses with the same are one fault. Which operator of a rare path is the longest is chance.
    pub fn identity(&self) -> (CauseId, Option<&str>) {
        let is_of_place = match self.detail {
            LossDetail::Against { calls: [_, usual], .. } => {
                usual >= 0.05 || self.cause == CauseId::HostBound
            }
            _ => false,
        };
        (self.cause, self.place.as_deref().filter(|_| is_of_place))
    }

    pub(crate) fn remedy(&self) -> &'static str {
        match self.detail {
            LossDetail::Late(_) => {
                "Look at that rank's own steps, its host and its share of the work. A faster network would not help."
            }
            LossDetail::None | LossDetail::Against { .. } if self.cause == CauseId::HostBound => {
                "Do less of that work, or do it ahead or in another process, such as a data loader's workers, so that the model need not wait for it. A faster model would not help."
            }
            _ => self.cause.remedy(),
        }
    }
}

/// It completes a sentence that begins with "Next".
pub(super) fn how_to_profile(server: Option<&str>) -> &'static str {
    match server {
        Some("vLLM") => {
            "start vLLM with --profiler-config '{\"profiler\": \"torch\", \"torch_profiler_dir\": \"DIR\"}', run `tailsight record --profile URL` under load, and analyze the recording together with DIR"
        }
        Some("SGLang") => {
            "start SGLang with SGLANG_TORCH_PROFILER_DIR=DIR, run `tailsight record --profile URL` under load, and analyze the recording together with DIR"
        }
        Some("Triton" | "TGI" | "TEI" | "llama.cpp") => {
            "run the server under `nsys profile --export sqlite` while it is traced, and analyze the traces together with that file"
        }
        _ => {
            "profile the model while it is traced, with torch.profiler or ONNX Runtime's enable_profiling, and analyze the traces together with the profile"
        }
    }
}
