//! Answers MCP requests from the service. rmcp shapes each answer for the client's protocol revision.

use std::sync::Arc;

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult,
        ErrorCode, Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
        Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use sqldock_policy::Access;

use crate::{
    service::{Request, Service},
    tools,
};

pub struct Handler {
    pub service: Arc<Service>,
    pub principal: &'static str,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sqldock", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::instructions(&self.service))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = self.service.tools.iter().map(|tool| {
            // The protocol's defaults for a tool that is not read-only are the cautious ones.
            let annotations =
                ToolAnnotations::new().read_only(tool.needs == Access::ReadOnly).open_world(false);
            Tool::new(tool.name, tool.description, tool.input_schema(&self.service)).annotate(annotations)
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let request = Request {
            principal: self.principal.into(),
            tool: params.name.into(),
            arguments: params.arguments.unwrap_or_default(),
        };
        let result = match self.service.call(request, context.ct.cancelled()).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(failure) => CallToolResult::error(vec![ContentBlock::text(
                failure.text(self.service.budget.max_result_bytes),
            )]),
        };
        Ok(result.into())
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
            method => ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                format!("there is no method `{method:.100}`"),
                None,
            ),
        })
    }
}
