"""torchcfm 1.0.7, with the settings of its CIFAR-10 example. Its time runs from noise (0) to data (1)."""

import copy
import itertools

import torch
from PIL import Image
from torchcfm.conditional_flow_matching import ExactOptimalTransportConditionalFlowMatcher
from torchcfm.models.unet.unet import UNetModelWrapper
from torchvision import transforms

NETWORKS = {
    "unet35m": {"num_channels": 128, "channel_mult": [1, 2, 2, 2], "num_res_blocks": 2, "attention_resolutions": "16"},
    "unet_small": {"num_channels": 32, "channel_mult": [1, 2, 2], "num_res_blocks": 1, "attention_resolutions": "1"},
}


class Pictures(torch.utils.data.Dataset):
    def __init__(self, pixels):
        self.pixels = pixels
        self.transform = transforms.Compose(
            [transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
        )

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index]))


class Peer:
    def __init__(self, pixels, network, batch_size, device, lr=2e-4, warmup=5000, dropout=0.1, mixed=False):
        size = pixels.shape[1]
        self.device, self.mixed = device, mixed
        self.network = UNetModelWrapper(
            dim=(3, size, size), num_heads=4, num_head_channels=64, dropout=dropout, **NETWORKS[network]
        ).to(device)
        self.average = copy.deepcopy(self.network)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: min(step, warmup) / warmup)
        self.matcher = ExactOptimalTransportConditionalFlowMatcher(sigma=0.0)
        workers = 4 if device.type == "cuda" else 0  # on a CPU they would only take its cores from the network
        loader = torch.utils.data.DataLoader(Pictures(pixels), batch_size, True, num_workers=workers, drop_last=True)
        self.batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def train(self, steps):
        for data in itertools.islice(self.batches, steps):
            data = data.to(self.device)
            t, x, target = self.matcher.sample_location_and_conditional_flow(torch.randn_like(data), data)
            with torch.autocast(self.device.type, torch.bfloat16, self.mixed):
                loss = (self.network(t, x) - target).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self.optimizer.step()
            self.schedule.step()
            for old, new in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
                old.copy_(old * 0.9999 + new * 0.0001)
        return loss.item()


def as_velocity(network):
    """In imgflow's direction of time."""
    return lambda x, t, d=0.0: -network(1 - torch.as_tensor(t, device=x.device).expand(len(x)), x)
