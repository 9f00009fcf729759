"""The paper's codec: Wan2.1's frozen video VAE, with patch embedders and an output head.

A batch is one clip of 1 + 4k frames. Its latent is (1, T * C, h, w), with T = 1 + k latent frames.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...errors import RenderFlowError
from ..config import RendererConfig
from ..modules.layers import build_convolution
from .inputs import SURFACE_DEPTH, SURFACE_ROUGHNESS, SURFACE_SPECULAR, SURFACE_TRANSMISSION, RenderInputs

ATTRIBUTE_IMAGE_COUNT = 4  # normal, material, geometry and deferred shading
# Channels of `RenderInputs.surface`, in groups of three, as the VAE takes RGB.
MATERIAL_CHANNELS = slice(SURFACE_ROUGHNESS, SURFACE_SPECULAR + 1)
GEOMETRY_CHANNELS = slice(SURFACE_TRANSMISSION, SURFACE_DEPTH + 1)
LATENT_PATCH_SIZE = 2
GAMMA = 2.2
# Inverse tone mapping amplifies the VAE's error without bound near 1. This limits radiance to 45 times white.
MAX_TONE_MAPPED_VALUE = 0.99


class WanCodec(nn.Module):
    """A `Codec` whose flow runs in the VAE's normalized latent space."""

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        try:
            from diffusers import AutoencoderKLWan  # takes seconds, and the bundled weights do not need it
        except ImportError as error:
            raise RenderFlowError(f"a `wan` model needs RenderFlow's `wan` extra ({error})") from error
        self.vae = AutoencoderKLWan.from_config(config.vae).requires_grad_(False)
        self.latent_channels, width = self.vae.config.z_dim, config.dit.width
        self.render_embedder = build_convolution(self.latent_channels, width, LATENT_PATCH_SIZE, LATENT_PATCH_SIZE)
        self.attribute_embedder = build_convolution(
            ATTRIBUTE_IMAGE_COUNT * self.latent_channels, width, LATENT_PATCH_SIZE, LATENT_PATCH_SIZE
        )
        for parameter in self.attribute_embedder.parameters():
            nn.init.zeros_(parameter)
        self.head = nn.Linear(width, LATENT_PATCH_SIZE**2 * self.latent_channels)

    def encode_image(self, image: Tensor) -> Tensor:
        """Tone map a (frames, 3, H, W) clip of linear color, and encode it as a (1, T * C, h, w) latent."""
        return self._encode_video(_tone_map(image)).flatten(0, 1)[None]

    def decode_image(self, encoded: Tensor) -> Tensor:
        """Decode a (1, T * C, h, w) latent to a (frames, 3, H, W) clip of linear color."""
        mean, std = self._get_latent_statistics(encoded)
        latent = rearrange(self._split_frames(encoded) * std + mean, "t c h w -> 1 c t h w")
        video = self.vae.decode(latent).sample
        return _invert_tone_map(video[0].transpose(0, 1).float())

    def embed_inputs(self, inputs: RenderInputs, z_t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (1, T, h / 2, w / 2, C) tokens, and `z_t` as the state for `predict_endpoint`.

        The paper's attributes lack the deferred shading, without which the network would see no light or emitter.
        """
        attribute_images = (
            inputs.normal,
            inputs.surface[:, MATERIAL_CHANNELS],
            inputs.surface[:, GEOMETRY_CHANNELS].clamp(-1, 1),
            _tone_map(inputs.initial_estimate),
        )
        attributes = torch.cat([self._encode_video(image) for image in attribute_images], 1)
        tokens = self.render_embedder(self._split_frames(z_t)).float() + self.attribute_embedder(attributes)
        return rearrange(tokens, "t c h w -> 1 t h w c"), z_t

    def predict_endpoint(self, tokens: Tensor, inputs: RenderInputs, encoder_state: Tensor) -> Tensor:
        """Return z_1: the output of the head, added to z_t, which is the `encoder_state`."""
        pattern = "1 t h w (y x c) -> 1 (t c) (h y) (w x)"
        return encoder_state + rearrange(self.head(tokens).float(), pattern, y=LATENT_PATCH_SIZE, x=LATENT_PATCH_SIZE)

    @torch.no_grad()
    def _encode_video(self, video: Tensor) -> Tensor:
        """Encode a (frames, 3, H, W) video in [-1, 1] as a normalized (T, C, h, w) latent."""
        distribution = self.vae.encode(video.transpose(0, 1)[None]).latent_dist
        latent = distribution.mode()[0].transpose(0, 1).float()
        mean, std = self._get_latent_statistics(latent)
        return (latent - mean) / std

    def _get_latent_statistics(self, latent: Tensor) -> tuple[Tensor, ...]:
        """Return the VAE's (C, 1, 1) mean and standard deviation, with the dtype and device of `latent`."""
        return latent.new_tensor([self.vae.config.latents_mean, self.vae.config.latents_std])[..., None, None].unbind()

    def _split_frames(self, latent: Tensor) -> Tensor:
        """View a (1, T * C, h, w) latent as (T, C, h, w)."""
        return latent[0].unflatten(0, (-1, self.latent_channels))


def _tone_map(linear: Tensor) -> Tensor:
    """Map linear radiance to [-1, 1] with the Reinhard operator and a gamma curve."""
    reinhard = F.softsign(linear.clamp(min=0))
    return 2 * reinhard ** (1 / GAMMA) - 1


def _invert_tone_map(tone_mapped: Tensor) -> Tensor:
    reinhard = (tone_mapped / 2 + 0.5).clamp(0, MAX_TONE_MAPPED_VALUE) ** GAMMA
    return reinhard / (1 - reinhard)
