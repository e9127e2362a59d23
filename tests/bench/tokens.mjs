// Reads a JSON array of texts, and prints an array of their lengths in o200k tokens.
// Needs the npm package gpt-tokenizer under $NODE_MODULES.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const require = createRequire(`${process.env.NODE_MODULES}/`);
const { encode } = require("gpt-tokenizer/encoding/o200k_base");

const texts = await json(process.stdin);
console.log(JSON.stringify(texts.map((text) => encode(text).length)));
