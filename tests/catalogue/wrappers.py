"""A torch author's op, around torchvision's kernel. Catalogue entries edit this file too."""

import torch
import torchvision


class RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rois, *arguments):
        ctx.save_for_backward(x, rois)
        ctx.arguments = arguments
        return kernel(x, rois, *arguments)

    @staticmethod
    def backward(ctx, grad_y):
        x, rois = ctx.saved_tensors
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            (grad_x,) = torch.autograd.grad(kernel(x, rois, *ctx.arguments), x, grad_y)
        return grad_x, None, *[None] * len(ctx.arguments)


def kernel(x, rois, *arguments):
    wide = torch.promote_types(x.dtype, torch.float32)
    return torchvision.ops.roi_align(x.to(wide), rois.to(wide), *arguments).to(x.dtype)


def forward(x, rois, output_size, spatial_scale, sampling_ratio, aligned):
    return RoiAlign.apply(x, rois, output_size, spatial_scale, sampling_ratio, aligned)
