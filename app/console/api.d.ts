// The API's models, as `make lint` generates them from the OpenAPI document.

// The document marks a field with a default as optional, but an answer always has it.
type Answer<T> = T extends (infer Item)[]
  ? Answer<Item>[]
  : T extends object
    ? { [Name in keyof T]-?: Answer<T[Name]> }
    : T;

type Api = Answer<import("../../node_modules/.cache/openapi").components["schemas"]>;
