// An OpenID Connect provider for trying the example. It signs in NAME@COMPANY with any password.
import Provider from "oidc-provider";

const port = Number(process.env.PORT ?? 9100);
const gateway = process.env.ANABRANCH_URL ?? "http://127.0.0.1:8000";

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "tasks", token_endpoint_auth_method: "none", redirect_uris: ["http://127.0.0.1/signed-in"] },
    {
      client_id: "console",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: [`${gateway}/`],
    },
  ],
  issueRefreshToken: (_context, client) => client.grantTypeAllowed("refresh_token"),
  ttl: { AccessToken: Number(process.env.TOKEN_SECONDS ?? 3600) },
  features: {
    // Access tokens are JWTs, which both the application and Anabranch can verify.
    resourceIndicators: {
      defaultResource: () => "https://tasks.example",
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ scope: "tasks", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_context, token) => ({ org: token.accountId.split("@")[1] }),
});

provider.listen(port, "127.0.0.1");
