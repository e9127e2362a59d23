// A real OpenID provider on loopback, whose clients are each in the group of their own name.
// Usage: identity_provider.cjs PORT
const { generateKeyPairSync } = require("node:crypto");
const { Provider } = require("oidc-provider");

const port = Number(process.argv[2]);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const client = (name) => ({
  client_id: name,
  client_secret: "secret",
  token_endpoint_auth_method: "client_secret_post",
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});

new Provider(`http://127.0.0.1:${port}`, {
  clients: ["staff", "guests"].map(client),
  jwks: { keys: [key] },
  extraTokenClaims: (_context, token) => ({ groups: [token.clientId] }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: () => ({ scope: "db:read db:write", accessTokenFormat: "jwt" }),
    },
  },
}).listen(port, "127.0.0.1");
