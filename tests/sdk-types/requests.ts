// The body of a streaming request, as each maker's SDK declares it.

import type { MessageCreateParamsStreaming } from "@anthropic-ai/sdk/resources/messages";
import type { ChatCompletionCreateParamsStreaming as CerebrasParams } from "@cerebras/cerebras_cloud_sdk/resources/chat/completions";
import type { Content, GenerationConfig, Tool } from "@google/genai";
import type { ChatCompletionStreamRequest$Outbound } from "@mistralai/mistralai/models/components";
import type { ChatCompletionCreateParamsStreaming as GroqParams } from "groq-sdk/resources/chat/completions";
import type { ChatCompletionCreateParamsStreaming } from "openai/resources/chat/completions";
import type { ResponseCreateParamsStreaming } from "openai/resources/responses/responses";
import type {
  ChatCompletionAssistantMessageParam,
  ChatCompletionMessageParam,
  CompletionCreateParamsStreaming,
} from "together-ai/resources/chat/completions";

export type Messages = MessageCreateParamsStreaming;
export type Responses = ResponseCreateParamsStreaming;
export type Chat = ChatCompletionCreateParamsStreaming;
export type Cerebras = CerebrasParams;

/** The same with these fields optional, at any depth. */
type Defaulted<T, Field> = T extends readonly (infer Item)[]
  ? Defaulted<Item, Field>[]
  : T extends object
    ? { [Key in keyof T as Exclude<Key, Field>]: Defaulted<T[Key], Field> } & {
        [Key in keyof T as Extract<Key, Field>]?: T[Key];
      }
    : T;

/** Groq's and Together's SDKs do not declare this field of OpenAI's, which other clients send them too. */
type StreamOptions = Pick<Chat, "stream_options">;

export type Groq = GroqParams & StreamOptions;

/** Its SDK's schema gives both fields a default. */
export type Mistral = Defaulted<ChatCompletionStreamRequest$Outbound, "index" | "prefix">;

/** Its SDK declares a reply twice, and reasoning only in this one. A call's `index` is a field of the stream. */
type TogetherReply = Defaulted<ChatCompletionAssistantMessageParam, "index">;
type TogetherMessages = { messages: (Exclude<ChatCompletionMessageParam, { role: "assistant" }> | TogetherReply)[] };
export type Together = Omit<CompletionCreateParamsStreaming, "messages"> & TogetherMessages & StreamOptions;

/** The same with each enum as its strings, which is how JSON has it. */
type Wire<T> = T extends string ? `${T}` : T extends object ? { [Key in keyof T]: Wire<T[Key]> } : T;

/** Google's SDK puts the body together from these parts. */
export type Gemini = Wire<{
  contents: Content[];
  systemInstruction?: Content;
  tools?: Tool[];
  generationConfig: GenerationConfig;
}>;
