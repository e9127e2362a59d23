//! Answers MCP requests from the service. rmcp shapes each answer for the client's protocol revision.

use std::{sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, CompleteRequestParams, CompleteResult,
        ContentBlock, CustomRequest, CustomResult, ErrorCode, GetPromptRequestParams, GetPromptResponse,
        Implementation, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
        PaginatedRequestParams, ProgressNotificationParam, ReadResourceRequestParams, ReadResourceResponse,
        ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::{
    asking::{self, Way},
    prompts, resources,
};
use crate::{
    call::Progress,
    failure::{Cause, Failure},
    service::{Request, Service},
    tools, workers,
};

const PROGRESS_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Handler {
    pub service: Arc<Service>,
    pub principal: String,
    /// Its caller's place in the queue, which is held until the call has ended.
    pub _place: Option<Arc<tokio::sync::OwnedSemaphorePermit>>,
}

impl Handler {
    pub(super) fn request(&self, tool: &str, arguments: Map<String, Value>) -> Request {
        Request {
            principal: self.principal.clone(),
            tool: self.service.unprefixed(tool).to_owned(),
            arguments,
            ..Request::default()
        }
    }

    /// Runs a call, and sends progress notices if the client has asked for them.
    async fn run(
        &self,
        mut request: Request,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, Failure> {
        let Some(token) = context.meta.get_progress_token() else {
            return self.service.call(request, context.ct.cancelled()).await;
        };
        let (sender, mut progress) = watch::channel(Progress::default());
        request.progress = Some(sender);
        let notices = async {
            let mut sent = 0;
            while progress.changed().await.is_ok() {
                let Progress { done, total } = *progress.borrow_and_update();
                // The protocol wants the number to rise each time.
                if done > std::mem::replace(&mut sent, done) {
                    let mut notice = ProgressNotificationParam::new(token.clone(), done as f64);
                    notice.total = total.map(|total| total as f64);
                    let _ = context.peer.notify_progress(notice).await;
                    tokio::time::sleep(PROGRESS_PAUSE).await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            result = self.service.call(request, context.ct.cancelled()) => result,
            never = notices => never,
        }
    }

    /// Records the person's answer, and repeats the call. Unless they approved, that says why it cannot run.
    async fn answered(
        &self,
        mut request: Request,
        id: String,
        approved: bool,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, Failure> {
        let (service, held, principal) = (self.service.clone(), id.clone(), request.principal.clone());
        // If it was decided elsewhere meanwhile, that decision stands, unless this one is a refusal.
        let decided = workers::spawn(move || {
            service.decide(&held, Some(&principal), approved, &format!("{principal} (elicitation)"))
        });
        decided.await.filter(|_| !approved).transpose()?;
        request.approval = Some(id);
        self.run(request, context).await
    }
}

/// Every list comes whole, so no cursor is one of ours.
fn only_page(page: Option<PaginatedRequestParams>) -> Result<(), ErrorData> {
    let cursor = page.and_then(|page| page.cursor).filter(|cursor| !cursor.is_empty());
    cursor.map_or(Ok(()), |_| Err(ErrorData::invalid_params("the cursor is not valid", None)))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = match resources::are_offered(&self.service) {
            true => ServerCapabilities::builder()
                .enable_completions()
                .enable_prompts()
                .enable_resources()
                .enable_tools()
                .build(),
            false => ServerCapabilities::builder().enable_tools().build(),
        };
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("sqldock", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::instructions(&self.service))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        only_page(page)?;
        let listed = self.service.tools.iter().map(|tool| {
            // The protocol's defaults for a tool that is not read-only are the cautious ones.
            let annotations = ToolAnnotations::new().read_only(tool.is_read_only()).open_world(false);
            Tool::new(
                format!("{}{}", self.service.tool_prefix, tool.name),
                tool.description,
                tool.input_schema(&self.service),
            )
            .annotate(annotations)
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Where there is a console, approving is the operator's, and a client's word for it will not do.
        let way = if self.service.console { Way::Not } else { asking::way(&context) };
        let answer = asking::answer_in(&params).filter(|_| way == Way::ByResult);
        let request = self.request(&params.name, params.arguments.unwrap_or_default());
        let may_repeat = (way == Way::ByRequest
            && self.service.tools.iter().any(|tool| !tool.is_read_only()))
        .then(|| request.clone());
        let mut result = match answer.clone() {
            Some((id, Some(approved))) => self.answered(request, id, approved, &context).await,
            _ => self.run(request, &context).await,
        };
        // A client that cannot be asked, or whose person does not answer, is told how to approve in a terminal.
        if let Err(Failure { cause: Cause::Held { id, prompt, .. }, .. }) = &result {
            if let Some(question) =
                asking::by_result(id, prompt).filter(|_| way == Way::ByResult && answer.is_none())
            {
                return Ok(question.into());
            }
            if let Some(request) = may_repeat
                && let Some(approved) = asking::by_request(&context, prompt, self.service.approvals.ttl).await
            {
                result = self.answered(request, id.clone(), approved, &context).await;
            }
        }
        let result = match self.service.worded(result) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        };
        Ok(result.into())
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        only_page(page)?;
        Ok(ListResourcesResult::with_all_items(resources::list(&self.service)))
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        only_page(page)?;
        Ok(ListResourceTemplatesResult::with_all_items(resources::templates(&self.service)))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        resources::read(self, request.uri, &context.ct).await.map(Into::into)
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CompleteResult, ErrorData> {
        resources::complete(self, request, &context.ct).await.map(CompleteResult::new)
    }

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        only_page(page)?;
        Ok(ListPromptsResult::with_all_items(if resources::are_offered(&self.service) {
            prompts::list()
        } else {
            Vec::new()
        }))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        prompts::get(&request).map(Into::into)
    }

    /// rmcp takes a known method with wrong parameters for an unknown one.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        Err(match request.method.as_str() {
            "tools/call" => ErrorData::invalid_params(
                "tools/call takes `name`, a string, and `arguments`, an object",
                None,
            ),
            method @ ("resources/read" | "prompts/get" | "completion/complete") => {
                ErrorData::invalid_params(format!("the parameters of {method} are wrong"), None)
            }
            method => ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                format!("there is no method `{method:.100}`"),
                None,
            ),
        })
    }
}
