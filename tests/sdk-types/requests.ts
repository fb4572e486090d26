// The body of a streaming request, as each maker's SDK declares it.

import type { MessageCreateParamsStreaming } from "@anthropic-ai/sdk/resources/messages";
import type { ChatCompletionCreateParamsStreaming as CerebrasParams } from "@cerebras/cerebras_cloud_sdk/resources/chat/completions";
import type { Content, GenerationConfig, Tool } from "@google/genai";
import type { ChatCompletionStreamRequest$Outbound } from "@mistralai/mistralai/models/components";
import type { ChatCompletionCreateParamsStreaming as GroqParams } from "groq-sdk/resources/chat/completions";
import type { ChatCompletionCreateParamsStreaming } from "openai/resources/chat/completions";
import type { ResponseCreateParamsStreaming } from "openai/resources/responses/responses";
import type { CompletionCreateParamsStreaming } from "together-ai/resources/chat/completions";

export type Messages = MessageCreateParamsStreaming;
export type Responses = ResponseCreateParamsStreaming;
export type Chat = ChatCompletionCreateParamsStreaming;
export type Mistral = ChatCompletionStreamRequest$Outbound;
export type Groq = GroqParams;
export type Cerebras = CerebrasParams;
export type Together = CompletionCreateParamsStreaming;

/** The same with each enum as its strings, which is how JSON has it. */
type Wire<T> = T extends string ? `${T}` : T extends object ? { [Key in keyof T]: Wire<T[Key]> } : T;

/** Google's SDK puts the body together from these parts. */
export type Gemini = Wire<{
  contents: Content[];
  systemInstruction?: Content;
  tools?: Tool[];
  generationConfig: GenerationConfig;
}>;
