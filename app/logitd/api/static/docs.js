// Starts Swagger UI, with the API key if the service requires one.

import { fetchJson } from "./api.js";
import { getApiKey } from "./auth.js";

const swaggerUi = SwaggerUIBundle({
  spec: await fetchJson({ path: "openapi.json" }),
  dom_id: "#reference",
  validatorUrl: null,
  tryItOutEnabled: true,
  onComplete() {
    const apiKey = getApiKey();
    if (apiKey) swaggerUi.preauthorizeApiKey("HTTPBearer", apiKey);
  },
});
